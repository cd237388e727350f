#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "hub/inventory.h"
#include "runtime/copies.h"

// The models on this machine, in all the places where they are kept. Nothing here connects.

namespace caravan {

struct CatalogEntry {
  std::string name;        // what to type for it
  std::string_view store;  // "hub", "ollama" or "copy"
  std::string_view state;  // "ready", "partial", or "stale" for a copy that will not be used again
  uint64_t bytes = 0;
  Path path;
  std::string type;      // of a copy
  std::string obstacle;  // why Caravan cannot run it; empty if it can
  bool only_embeds = false;
};

// In order of name.
std::vector<CatalogEntry> catalog();
// Of a model's file or folder anywhere. False if it cannot be read.
bool only_embeds_at(const Path& path);

// What `rm` would delete.
struct Removal {
  std::string title;
  std::optional<CacheRemoval> download;
  std::vector<Copy> copies;

  uint64_t freed_bytes() const;
  void carry_out() const;
};

// Of a user's own file or folder, only the copies. Throws if there is nothing to delete, or the model is Ollama's.
Removal plan_removal(const std::string& name, bool copies_only);

}  // namespace caravan
