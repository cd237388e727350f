#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace caravan {

inline constexpr const char* kDefaultGgufType = "Q4_K_M";

struct HubName {
  std::string repo;
  std::string type;  // picks one of the repository's GGUF files; may be empty

  // Reads org/repo or org/repo:TYPE, either of them after hf.co/, or the address of a repository's or a file's page on
  // the hub. Empty for anything else. Throws for the page of another branch than main.
  static std::optional<HubName> parse(std::string_view name);
  std::string text() const { return type.empty() ? repo : repo + ":" + type; }
};

// What follows the slash.
inline std::string_view repo_title(std::string_view repo) { return repo.substr(repo.find('/') + 1); }

// A model file's path without its suffix, or its part number.
std::string model_stem(const std::string& path);

}  // namespace caravan
