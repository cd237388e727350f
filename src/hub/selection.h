#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "base/file.h"
#include "hub/revision.h"

namespace caravan {

inline constexpr const char* kDefaultGgufType = "Q4_K_M";

struct HubName {
  std::string repo;
  std::string type;  // may be empty

  static HubName parse(std::string_view name);
};

// Whether the name means one of the repository's GGUF files, and not its folder of configs and safetensors.
bool means_gguf(const HubName& name, const Listing& files);

// The GGUF file of the name's type, or all the parts of a split one. With no type: the Q4_K_M, or the only one.
std::vector<std::string> select_gguf(const HubName& name, const Listing& files);

// The configs, the tokenizer, the chat template and the index of the shards, where they exist.
std::vector<std::string> select_support(const Listing& files);

// Empty if there are none. `snapshot` already holds the support files.
std::vector<std::string> select_safetensors(const Listing& files, const Path& snapshot);

}  // namespace caravan
