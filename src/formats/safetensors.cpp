#include "formats/safetensors.h"

#include <nlohmann/json.hpp>

#include "base/encoding.h"
#include "base/error.h"
#include "base/json.h"
#include "formats/header_reader.h"
#include "formats/signature.h"

namespace caravan {
namespace {

std::optional<std::vector<int64_t>> counts_in(const Json& entry, const char* key) {
  const auto list = entry.find(key);
  if (list == entry.end() || !list->is_array()) return std::nullopt;
  std::vector<int64_t> counts;
  for (const Json& count : *list) {
    if (!count.is_number_unsigned() || count.get<int64_t>() < 0) return std::nullopt;
    counts.push_back(count.get<int64_t>());
  }
  return counts;
}

std::optional<WeightType> type_named(const std::string& dtype) {
  for (const WeightType type : {WeightType::f32, WeightType::f16, WeightType::bf16}) {
    if (dtype == type_info(type).name) return type;
  }
  return std::nullopt;
}

StoredTensor parse_tensor(const std::string& name, const Json& entry, const std::string& path) {
  const auto dtype = entry.find("dtype");
  auto shape = counts_in(entry, "shape");
  const auto range = counts_in(entry, "data_offsets");
  if (dtype == entry.end() || !dtype->is_string() || !shape || !range || range->size() != 2) {
    fail("{} is damaged: tensor '{}' lacks a valid dtype, shape or data_offsets", path, printable(name));
  }
  const std::optional<WeightType> type = type_named(dtype->get<std::string>());
  StoredTensor tensor{name, {type.value_or(WeightType::f32), std::move(*shape)}};
  if (!type) tensor.obstacle = unreadable_type(dtype->get<std::string>());
  tensor.holds_bytes = *dtype == "U8";
  if (!type && !tensor.holds_bytes) return tensor;
  // Unsigned, so that an impossible shape only wraps around. FileTensors refuses it.
  uint64_t bytes = type ? type_info(*type).block_bytes : 1;
  for (const int64_t length : tensor.info.shape) bytes *= length;
  if (static_cast<uint64_t>(range->back() - range->front()) != bytes) {
    fail("{} is damaged: the shape of tensor '{}' does not match its data_offsets", path, printable(name));
  }
  tensor.offset = range->front();
  return tensor;
}

}  // namespace

void add_safetensors(const Path& path, FileTensors& tensors) {
  File file(path);
  check_signature(file, {Format::safetensors});
  HeaderReader reader(file);
  const Json header = parse_json(reader.text(), "the header of " + path.string());
  std::vector<StoredTensor> stored;
  // The signature includes the opening brace, so this is an object.
  for (const auto& [name, entry] : header.get_ref<const Json::object_t&>()) {
    if (name != "__metadata__") stored.push_back(parse_tensor(name, entry, path.string()));
  }
  const uint64_t data_start = reader.position();
  tensors.add_file(std::move(file), data_start, std::move(stored));
}

}  // namespace caravan
