#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "base/file.h"
#include "formats/tensor_source.h"

namespace caravan {

// A GGUF file's keys. Integers of every width are int64_t and reals double; arrays of booleans are integers.
class Metadata {
 public:
  using Value = std::variant<bool, int64_t, double, std::string, std::vector<int64_t>, std::vector<double>,
                             std::vector<std::string>>;

  std::map<std::string, Value, std::less<>> values;

  // Each is empty if the key is absent, and throws, naming the key, if it holds another kind of value.
  std::optional<bool> boolean(std::string_view key) const;
  std::optional<int64_t> integer(std::string_view key) const;
  std::optional<double> real(std::string_view key) const;  // accepts an integer
  std::optional<std::string> text(std::string_view key) const;
  const std::vector<int64_t>* integers(std::string_view key) const;
  const std::vector<double>* reals(std::string_view key) const;
  const std::vector<std::string>* texts(std::string_view key) const;
};

// The keys alone: the tensors may be missing or of any type.
Metadata read_gguf_metadata(const Path& path);

struct GgufFile {
  Metadata metadata;
  std::unique_ptr<TensorSource> source;
};

// Versions 2 and 3. Every tensor's type and extent is checked here.
GgufFile open_gguf(const Path& path);
// The same for files that may end after their headers. Reading what is missing throws.
GgufFile open_gguf_header(const Path& path);

// The files of the model that `path` is, or is a part of.
std::vector<Path> gguf_parts(const Path& path, const Metadata& metadata);

}  // namespace caravan
