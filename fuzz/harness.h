#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "base/error.h"
#include "base/file.h"

namespace caravan::fuzz {

// The messages of the first refusals since it was last cleared.
inline std::string refusals;

inline void note_refusal(std::string_view message) {
  if (refusals.size() < 4096) refusals += message;
}

// Whether `action` ended without an Error. Other exceptions pass through.
bool succeeds(const auto& action) {
  try {
    action();
    return true;
  } catch (const Error& error) {
    note_refusal(error.what());
    return false;
  }
}

// Aborts unless it holds.
void require(bool holds, std::string_view promise);

// An input's parts lie between these. There is always at least one.
inline constexpr std::string_view kSeparator = "\n@@";
std::vector<std::string_view> parts_of(std::string_view input);

// Takes the first byte off `input`, as a choice among `count` things: '0' is the first.
size_t take_choice(std::string_view& input, size_t count);

// The files of one input, each a part that starts with a line for its name. After a name, '+' adds zeros to stand for
// the tensors, and '#' does so too and puts the length first, as a safetensors header has it.
class Folder {
 public:
  explicit Folder(std::string_view input);
  Folder(const Folder&) = delete;
  Folder& operator=(const Folder&) = delete;
  ~Folder();

  const Path& path() const { return path_; }

 private:
  Path path_;
};

}  // namespace caravan::fuzz
