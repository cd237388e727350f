#include "formats/gguf.h"

#include <bit>
#include <type_traits>

#include "base/encoding.h"
#include "base/error.h"
#include "base/split_name.h"
#include "formats/file_tensors.h"
#include "formats/header_reader.h"
#include "formats/signature.h"

namespace caravan {
namespace {

enum class ValueType : uint32_t { u8, i8, u16, i16, u32, i32, f32, boolean, string, array, u64, i64, f64 };

constexpr uint32_t kMaxAxes = 4;
constexpr int64_t kDefaultAlignment = 32;
// An empty name, the fixed fields and the shortest value.
constexpr size_t kLeastKeyBytes = 13;
constexpr size_t kLeastTensorBytes = 24;

// One file of a model, read from front to back: the keys on construction, and then the tensors if they are wanted.
class Part {
 public:
  explicit Part(const Path& path) : file_(path), reader_(file_) {
    check_signature(file_, {Format::gguf});
    reader_.number<uint32_t>();
    check_version(reader_.number<uint32_t>());
    tensor_count_ = reader_.number<uint64_t>();
    read_keys(reader_.number<uint64_t>());
  }
  Part(const Part&) = delete;  // the reader refers to the file
  Part& operator=(const Part&) = delete;

  Metadata& metadata() { return metadata_; }

  // Hands the file over, so nothing more can be read.
  void move_tensors_to(FileTensors& tensors, ExtentChecks checks) {
    const int64_t alignment = metadata_.integer("general.alignment").value_or(kDefaultAlignment);
    if (alignment <= 0 || !std::has_single_bit(static_cast<uint64_t>(alignment))) {
      reader_.fail_damaged(fmt::format("general.alignment is {}, not a power of two", alignment));
    }
    reader_.expect(tensor_count_, kLeastTensorBytes, sizeof(StoredTensor));
    std::vector<StoredTensor> stored;
    while (stored.size() < tensor_count_) stored.push_back(read_tensor(alignment));
    const uint64_t data_start = (reader_.position() + alignment - 1) / alignment * alignment;
    tensors.add_file(std::move(file_), data_start, std::move(stored), checks);
  }

 private:
  void check_version(uint32_t version) const {
    if (version == 2 || version == 3) return;
    const std::string path = file_.path().string();
    if (version != 0 && (version & 0xffffff) == 0) {
      fail("{} is a big-endian GGUF file; download the ordinary, little-endian one", path);
    }
    fail("{} is GGUF version {}, and Caravan reads versions 2 and 3; {}", path, version,
         version == 1 ? "download a newer conversion of the model" : "check for a newer Caravan");
  }

  void read_keys(uint64_t count) {
    reader_.expect(count, kLeastKeyBytes, sizeof(decltype(metadata_.values)::value_type));
    for (uint64_t index = 0; index < count; ++index) {
      const std::string key = reader_.text();
      if (!metadata_.values.emplace(key, read_value(key)).second) {
        reader_.fail_damaged(fmt::format("the key '{}' appears twice", printable(key)));
      }
    }
  }

  Metadata::Value read_value(std::string_view key) {
    auto type = reader_.number<ValueType>();
    std::optional<uint64_t> count;
    if (type == ValueType::array) {
      type = reader_.number<ValueType>();
      count = reader_.number<uint64_t>();
    }
    switch (type) {
      case ValueType::u8: return read_items<uint8_t, int64_t>(count);
      case ValueType::i8: return read_items<int8_t, int64_t>(count);
      case ValueType::u16: return read_items<uint16_t, int64_t>(count);
      case ValueType::i16: return read_items<int16_t, int64_t>(count);
      case ValueType::u32: return read_items<uint32_t, int64_t>(count);
      case ValueType::i32: return read_items<int32_t, int64_t>(count);
      case ValueType::u64:  // only hashes and seeds reach the sign bit
      case ValueType::i64: return read_items<int64_t, int64_t>(count);
      case ValueType::f32: return read_items<float, double>(count);
      case ValueType::f64: return read_items<double, double>(count);
      case ValueType::string: return read_items<std::string, std::string>(count);
      case ValueType::boolean:
        return count ? read_items<uint8_t, int64_t>(count) : Metadata::Value(reader_.number<uint8_t>() != 0);
      case ValueType::array:
        fail("{}: the key '{}' holds a list of lists, which Caravan does not read", file_.path().string(),
             printable(key));
    }
    reader_.fail_damaged(fmt::format("the key '{}' has unknown type {}", printable(key), static_cast<uint32_t>(type)));
  }

  // A list of `count` items, or a lone one.
  template <class Stored, class Held>
  Metadata::Value read_items(std::optional<uint64_t> count) {
    constexpr bool kIsText = std::is_same_v<Stored, std::string>;
    const auto read_item = [this]() -> Held {
      if constexpr (kIsText) {
        return reader_.text();
      } else {
        return reader_.number<Stored>();
      }
    };
    if (!count) return read_item();
    reader_.expect(*count, kIsText ? sizeof(uint64_t) : sizeof(Stored), sizeof(Held));
    std::vector<Held> items;
    items.reserve(*count);
    while (items.size() < *count) items.push_back(read_item());
    return items;
  }

  StoredTensor read_tensor(uint64_t alignment) {
    StoredTensor tensor{.name = reader_.text()};
    const auto axes = reader_.number<uint32_t>();
    if (axes > kMaxAxes) {
      reader_.fail_damaged(
          fmt::format("tensor '{}' has {} axes, and the limit is {}", printable(tensor.name), axes, kMaxAxes));
    }
    // The file lists the innermost axis first.
    tensor.info.shape.resize(axes);
    for (uint32_t axis = axes; axis > 0; --axis) tensor.info.shape[axis - 1] = reader_.number<int64_t>();
    tensor.info.type = checked_type(reader_.number<uint32_t>(), tensor.name);
    tensor.offset = reader_.number<uint64_t>();
    if (tensor.offset % alignment != 0) {
      reader_.fail_damaged(fmt::format("tensor '{}' is not aligned to {} bytes", printable(tensor.name), alignment));
    }
    return tensor;
  }

  WeightType checked_type(uint32_t number, std::string_view tensor) const {
    if (const auto type = weight_type_from_gguf(number)) return *type;
    const std::string_view name = gguf_type_name(number);
    fail("{}: tensor '{}' has type {}, which Caravan does not run; use another file of this model, such as its Q8_0",
         file_.path().string(), printable(tensor), name.empty() ? fmt::format("number {}", number) : std::string(name));
  }

  File file_;
  HeaderReader reader_;
  uint64_t tensor_count_ = 0;
  Metadata metadata_;
};

// Empty for a model in one file.
std::optional<SplitName> split_name(const Path& path, const Metadata& metadata) {
  const int64_t count = metadata.integer("split.count").value_or(1);
  if (count <= 1) return std::nullopt;
  auto name = SplitName::parse(path.filename().string());
  if (!name || name->count != count || metadata.integer("split.no") != name->number - 1) {
    fail(
        "{} is one of {} parts, but its name does not match; restore the parts' names, such as "
        "NAME-00001-of-{:05}.gguf",
        path.string(), count, count);
  }
  return name;
}

Path part_path(const Path& given, const SplitName& split, int number) {
  Path path = given.parent_path() / split.part(number);
  if (!is_present(path)) {
    fail("part {} of {} is missing: {}; download it into the same folder", number, split.count, path.string());
  }
  return path;
}

// The first part holds the model's keys.
Metadata read_split_set(const Path& given, const SplitName& split, FileTensors& tensors, ExtentChecks checks) {
  Metadata metadata;
  for (int number = 1; number <= split.count; ++number) {
    const Path path = part_path(given, split, number);
    Part part(path);
    if (!split_name(path, part.metadata())) fail("{} is a whole model, not a part of one", path.string());
    part.move_tensors_to(tensors, checks);
    if (number == 1) metadata = std::move(part.metadata());
  }
  const int64_t found = std::ssize(tensors.tensors());
  if (const int64_t expected = metadata.integer("split.tensors.count").value_or(found); expected != found) {
    fail("the parts of {} hold {} tensors instead of {}, so they come from different files; download them all again",
         given.string(), found, expected);
  }
  return metadata;
}

GgufFile open_parts(const Path& path, ExtentChecks checks) {
  auto tensors = std::make_unique<FileTensors>();
  Part given(path);
  if (const auto split = split_name(path, given.metadata())) {
    given.metadata() = read_split_set(path, *split, *tensors, checks);
  } else {
    given.move_tensors_to(*tensors, checks);
  }
  return {std::move(given.metadata()), std::move(tensors)};
}

}  // namespace

Metadata read_gguf_metadata(const Path& path) {
  Part given(path);
  if (given.metadata().integer("split.no").value_or(0) != 0) {
    if (const auto split = split_name(path, given.metadata())) {
      return std::move(Part(part_path(path, *split, 1)).metadata());
    }
  }
  return std::move(given.metadata());
}

GgufFile open_gguf(const Path& path) { return open_parts(path, {}); }

GgufFile open_gguf_header(const Path& path) { return open_parts(path, {.whole = false}); }

std::vector<Path> gguf_parts(const Path& path, const Metadata& metadata) {
  const auto split = SplitName::parse(path.filename().string());
  if (!split || metadata.integer("split.count").value_or(1) <= 1) return {path};
  std::vector<Path> parts;
  for (int number = 1; number <= split->count; ++number) parts.push_back(part_path(path, *split, number));
  return parts;
}

}  // namespace caravan
