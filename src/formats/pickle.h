#pragma once

#include <cstdint>
#include <deque>
#include <string>
#include <string_view>
#include <vector>

#include "formats/header_reader.h"

namespace caravan {

// One value of a pickle. A call is only written down, as its function's name and its arguments.
struct Pickled {
  enum class Kind : uint8_t { none, boolean, integer, long_integer, real, text, list, dict, global, call, reference };

  Kind kind = Kind::none;
  int64_t integer = 0;
  double real = 0;
  std::string text;  // also the bytes of a long integer, and the name of a global or of a call's function
  // A list's or tuple's items, a dict's keys and values in turn, a call's arguments, or a reference's persistent id.
  // They belong to the Pickle, and may form cycles.
  std::vector<const Pickled*> items;

  // A dict's value under a text key; null if there is none, or this is no dict.
  const Pickled* find(std::string_view key) const;
};

// Python's pickle, in the binary protocols 2 to 5, as plain data. Nothing is imported or run, and a global that
// tensors and their containers do not use is an error. Memory is bounded by the reader, and nothing recurses.
class Pickle {
 public:
  // Leaves `reader` just after the pickle.
  explicit Pickle(HeaderReader& reader);
  Pickle(const Pickle&) = delete;  // the values point at each other
  Pickle& operator=(const Pickle&) = delete;

  const Pickled& root() const { return *root_; }
  const std::deque<Pickled>& values() const { return values_; }

 private:
  std::deque<Pickled> values_;
  const Pickled* root_;
};

}  // namespace caravan
