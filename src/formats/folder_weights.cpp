#include "formats/folder_weights.h"

#include <nlohmann/json.hpp>

#include <set>

#include "base/encoding.h"
#include "base/error.h"
#include "base/json.h"
#include "formats/pytorch.h"
#include "formats/safetensors.h"

namespace caravan {
namespace {

using ShardByTensor = std::map<std::string, std::string>;

bool is_index(const Path& weights) { return weights.extension() == ".json"; }

ShardByTensor read_index(const Path& path) {
  const Json index = read_json_file(path);
  const auto weight_map = index.find("weight_map");
  if (weight_map == index.end() || !weight_map->is_object() || weight_map->empty()) {
    fail("{} is damaged: it has no weight_map", path.string());
  }
  ShardByTensor shards;
  for (const auto& [tensor, entry] : weight_map->get_ref<const Json::object_t&>()) {
    const auto* shard = entry.get_ptr<const std::string*>();
    if (shard == nullptr || !stays_inside(*shard)) {
      fail("{} names the shard {}, which is not a file inside the model's folder", path.string(),
           printable(dump_json(entry)));
    }
    shards.emplace(tensor, *shard);
  }
  return shards;
}

void add_shard(const Path& path, FileTensors& tensors) {
  if (!is_present(path)) fail("the shard {} is missing; download it into the same folder", path.string());
  if (path.extension() == ".safetensors") return add_safetensors(path, tensors);
  add_pytorch_checkpoint(path, tensors);
}

}  // namespace

std::optional<Path> find_weights(const Path& folder) {
  for (const char* name :
       {"model.safetensors", "model.safetensors.index.json", "pytorch_model.bin", "pytorch_model.bin.index.json"}) {
    if (is_present(folder / name)) return folder / name;
  }
  return std::nullopt;
}

std::vector<Path> shards_of(const Path& weights) {
  if (!is_index(weights)) return {weights};
  std::set<Path> shards;
  for (const auto& [tensor, shard] : read_index(weights)) shards.insert(weights.parent_path() / shard);
  return {shards.begin(), shards.end()};
}

std::unique_ptr<FileTensors> open_weights(const Path& weights) {
  auto tensors = std::make_unique<FileTensors>();
  for (const Path& shard : shards_of(weights)) add_shard(shard, *tensors);
  if (!is_index(weights)) return tensors;
  for (const auto& [tensor, shard] : read_index(weights)) {
    if (!tensors->tensors().contains(tensor)) {
      fail("{} puts tensor '{}' in {}, which does not hold it; download the model again", weights.string(),
           printable(tensor), printable(shard));
    }
  }
  return tensors;
}

}  // namespace caravan
