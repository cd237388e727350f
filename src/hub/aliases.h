#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "hub/names.h"

namespace caravan {

// A short name for a model in a repository that needs no login.
struct Alias {
  std::string_view family;
  std::string_view size;
  int megabytes;  // of that file, roughly
  std::string_view repo;
  std::string_view original;                       // the maker's own repository, where that is gated
  std::string_view usual_type = kDefaultGgufType;  // of its GGUF file; empty if the repository is a folder
  bool only_embeds = false;

  std::string name() const;  // "llama3.2:1b"
  uint64_t bytes() const { return uint64_t{1'000'000} * megabytes; }
};

struct AliasChoice {
  const Alias* alias = nullptr;
  std::string type;  // in lower case; empty unless one was named

  std::string name() const;  // "llama3.2:1b-q8_0"
  HubName hub_name() const;
  bool operator==(const AliasChoice&) const = default;
};

// A family's rows are together, and the first is what the family's name alone means.
std::span<const Alias> aliases();

// Accepts other tools' spellings: Llama-3.2-1B-Instruct, llama3.2:latest, llama3.1:8b-instruct-q8_0.
std::optional<AliasChoice> find_alias(std::string_view name);
std::optional<AliasChoice> alias_of(const HubName& name);
// Every size of the family that `name` starts with.
std::vector<std::string> aliases_in_family(std::string_view name);
// For the usual name of a model that Caravan cannot run: why, and the nearest thing that works.
std::optional<std::string> refusal_of(std::string_view name);

// The open copy of a gated repository, or of the chat model made from it.
std::optional<std::string> open_alias_for(std::string_view repo);
// Up to `count` general chat models whose weights take at most `bytes`, largest first.
std::vector<Alias> largest_aliases_within(uint64_t bytes, size_t count);

}  // namespace caravan
