#include "formats/safetensors.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <set>

#include "base/encoding.h"
#include "base/error.h"
#include "base/json.h"
#include "formats/file_tensors.h"
#include "formats/header_reader.h"
#include "formats/signature.h"

namespace caravan {
namespace {

constexpr const char* kSingleName = "model.safetensors";
constexpr const char* kIndexName = "model.safetensors.index.json";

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

WeightType checked_type(const std::string& dtype, const std::string& tensor, const std::string& path) {
  for (const WeightType type : {WeightType::f32, WeightType::f16, WeightType::bf16}) {
    if (dtype == type_info(type).name) return type;
  }
  fail("{}: tensor '{}' has type {}, and Caravan reads F32, F16 and BF16; use the original model or a GGUF file", path,
       printable(tensor), printable(dtype));
}

StoredTensor parse_tensor(const std::string& name, const Json& entry, const std::string& path) {
  const auto dtype = entry.find("dtype");
  auto shape = counts_in(entry, "shape");
  const auto range = counts_in(entry, "data_offsets");
  if (dtype == entry.end() || !dtype->is_string() || !shape || !range || range->size() != 2) {
    fail("{} is damaged: tensor '{}' lacks a valid dtype, shape or data_offsets", path, printable(name));
  }
  const WeightType type = checked_type(dtype->get<std::string>(), name, path);
  // Unsigned, so that an impossible shape only wraps around. FileTensors refuses it.
  uint64_t bytes = type_info(type).block_bytes;
  for (const int64_t length : *shape) bytes *= length;
  if (static_cast<uint64_t>(range->back() - range->front()) != bytes) {
    fail("{} is damaged: the shape of tensor '{}' does not match its data_offsets", path, printable(name));
  }
  return {name, {type, std::move(*shape)}, static_cast<uint64_t>(range->front())};
}

void add_shard(const Path& path, FileTensors& tensors) {
  File file(path);
  check_signature(file, Format::safetensors);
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

void add_indexed_shards(const Path& folder, FileTensors& tensors) {
  const std::string index_path = (folder / kIndexName).string();
  const Json index = read_json_file(index_path);
  const auto weight_map = index.find("weight_map");
  if (weight_map == index.end() || !weight_map->is_object() || weight_map->empty()) {
    fail("{} is damaged: it has no weight_map", index_path);
  }
  std::set<std::string> opened;
  for (const auto& [tensor, entry] : weight_map->get_ref<const Json::object_t&>()) {
    const auto* shard = entry.get_ptr<const std::string*>();
    if (shard == nullptr || !stays_inside(*shard)) {
      fail("{} names the shard {}, which is not a file inside the model's folder", index_path,
           printable(dump_json(entry)));
    }
    if (opened.insert(*shard).second) {
      const Path path = folder / *shard;
      if (!is_present(path)) fail("the shard {} is missing; download it into the same folder", path.string());
      add_shard(path, tensors);
    }
    if (!tensors.tensors().contains(tensor)) {
      fail("{} puts tensor '{}' in {}, which does not hold it; download the model again", index_path, printable(tensor),
           printable(*shard));
    }
  }
}

// Says what the folder holds instead, since that decides what to do.
[[noreturn]] void fail_without_weights(const Path& folder) {
  std::error_code error;
  std::set<Path> files;
  for (const auto& entry : std::filesystem::directory_iterator(folder, error)) files.insert(entry.path());
  if (error) fail("cannot open {}: {}", folder.string(), error.message());
  for (const Path& file : files) {
    const std::string name = file.filename().string();
    if (name.ends_with(".gguf")) fail("{} holds GGUF files; name one, such as {}", folder.string(), file.string());
    if (name.starts_with("model-") && name.ends_with(".safetensors")) {
      fail("{} holds shards but not their index, {}; download it into the same folder", folder.string(), kIndexName);
    }
    if (name.starts_with("pytorch_model") || name.ends_with(".pth")) {
      fail("{} holds a PyTorch checkpoint ({}), which Caravan does not read; use safetensors or GGUF files",
           folder.string(), name);
    }
  }
  fail("{} holds no weights: there is no {} or {}", folder.string(), kSingleName, kIndexName);
}

}  // namespace

std::unique_ptr<TensorSource> open_safetensors(const Path& folder) {
  auto tensors = std::make_unique<FileTensors>();
  if (is_present(folder / kSingleName)) {
    add_shard(folder / kSingleName, *tensors);
  } else if (is_present(folder / kIndexName)) {
    add_indexed_shards(folder, *tensors);
  } else {
    fail_without_weights(folder);
  }
  return tensors;
}

}  // namespace caravan
