#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "base/file.h"

// The quantized copies that `--quantize auto` keeps under caravan_home().

namespace caravan {

enum class CopyState {
  current,
  source_gone,
  source_changed,
  damaged,  // or unfinished
};

struct Copy {
  std::string source_name;  // what to type for the source: a hub name, or an absolute path
  Path source_path;         // its folder or first file, absolute; the file itself is not resolved if it is a link
  std::string type;         // "q4_k_m"
  uint64_t bytes = 0;
  Path path;
  CopyState state = CopyState::current;
};

// In order of name and type. Never throws.
std::vector<Copy> list_copies();
// The copies of the model at `source`, which need not exist any more.
std::vector<Copy> copies_from(const Path& source);
// Waits for a start that is making a copy of the same source. A running model keeps the file until it ends.
void remove_copy(const Copy& copy);

// The copies of one source, as it was when this was made. Make it before opening the source.
class CopyShelf {
 public:
  // `files` are all those that decide the weights.
  CopyShelf(const std::string& name, const Path& source, const std::vector<Path>& files);

  // A copy that is whole, untouched since it was made, and of the source as it is now.
  std::optional<Path> find(const std::string& type) const;
  // Removes the copies of an earlier state of the source. Never throws.
  void drop_stale() const;
  // Calls `write` to fill a file, unless another start does so first or a copy is there that `is_sound` accepts.
  // Throws, leaving nothing behind, if it cannot be stored.
  Path make(const std::string& type, const std::function<bool(const Path&)>& is_sound,
            const std::function<void(const Path&)>& write) const;

 private:
  bool is_current() const;

  Path folder_;
  std::string name_;
  std::string record_;  // all that follows the name in the folder's record
};

}  // namespace caravan
