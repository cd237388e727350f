#pragma once

#include <memory>
#include <optional>
#include <string>

struct editline;
struct history;

namespace caravan {

// Reads UTF-8 lines from the terminal, with editing and a history that is kept in memory only. Echoes to standard
// error.
class LineEditor {
 public:
  LineEditor();

  // Without its line end. Empty after Ctrl-D, or if a signal interrupted it.
  std::optional<std::string> read();

 private:
  std::unique_ptr<struct history, void (*)(struct history*)> history_;
  std::unique_ptr<editline, void (*)(editline*)> editor_;
};

}  // namespace caravan
