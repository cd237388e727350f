#include "hub/names.h"

#include <algorithm>
#include <array>
#include <cctype>

#include "base/encoding.h"
#include "base/error.h"
#include "base/split_name.h"
#include "hub/http.h"

namespace caravan {
namespace {

bool is_word(std::string_view text, std::string_view punctuation) {
  return !text.empty() && std::ranges::all_of(text, [&](unsigned char byte) {
    return (byte < 0x80 && std::isalnum(byte) != 0) || punctuation.find(byte) != std::string_view::npos;
  });
}

// The hub's own rule. "--" separates the parts in the cache's folder names.
bool is_name_part(std::string_view part) {
  return is_word(part, "-._") && part.size() <= 96 && part.front() != '.' && part.front() != '-' &&
         part.find("--") == std::string_view::npos && part.find("..") == std::string_view::npos;
}

// Takes the text up to the next slash, and that slash.
std::string_view take_step(std::string_view& path) {
  const std::string_view step = path.substr(0, path.find('/'));
  path.remove_prefix(std::min(step.size() + 1, path.size()));
  return step;
}

bool take_prefix(std::string_view& text, std::string_view prefix) {
  if (to_lower(text.substr(0, prefix.size())) != to_lower(prefix)) return false;
  text.remove_prefix(prefix.size());
  return true;
}

bool take_site(std::string_view& address) {
  if (take_prefix(address, "hf://") || take_prefix(address, hub_endpoint() + "/")) return true;
  std::string_view rest = address;
  for (const char* optional : {"https://", "http://", "www."}) take_prefix(rest, optional);
  if (!take_prefix(rest, "hf.co/") && !take_prefix(rest, "huggingface.co/")) return false;
  address = rest;
  return true;
}

std::optional<HubName> parse_plain(std::string_view name) {
  const size_t colon = std::min(name.find(':'), name.size());
  HubName parsed{std::string(name.substr(0, colon)), std::string(name.substr(std::min(colon + 1, name.size())))};
  std::string_view title = parsed.repo;
  if (!is_name_part(take_step(title)) || !is_name_part(title)) return std::nullopt;
  if (colon < name.size() && !is_word(parsed.type, "-._/+ ")) return std::nullopt;
  if (to_lower(parsed.type) == "latest") parsed.type.clear();
  if (parsed.type.ends_with(".gguf")) parsed.type = model_stem(parsed.type);
  return parsed;
}

// org/repo, then nothing, tree/main[/FOLDER], blob/main/FILE, resolve/main/FILE or FILE.
std::optional<HubName> parse_page(std::string_view page) {
  const std::string path = unescape_url_path(page.substr(0, page.find_first_of("?#")));
  std::string_view rest = path;
  const std::string_view owner = take_step(rest);
  if (owner == "datasets" || owner == "spaces" || owner == "collections") return std::nullopt;
  std::optional<HubName> name = parse_plain(fmt::format("{}/{}", owner, take_step(rest)));
  if (!name) return std::nullopt;
  if (take_prefix(rest, "tree/") || take_prefix(rest, "blob/") || take_prefix(rest, "resolve/")) {
    if (const std::string_view branch = take_step(rest); branch != "main") {
      fail(
          "That address is of the revision '{}', and Caravan fetches the main branch alone. Use {}, or download "
          "that revision and give its path.",
          printable(branch), name->repo);
    }
  }
  const bool is_checkpoint = rest.ends_with(".bin") && !rest.starts_with("pytorch_model");
  if (rest.ends_with(".gguf") || is_checkpoint) name->type = model_stem(std::string(rest));
  return name;
}

}  // namespace

std::optional<HubName> HubName::parse(std::string_view name) {
  if (take_site(name)) return parse_page(name);
  // "models/llama.gguf" is a mistyped path, which should not be sent to the hub.
  const auto is_suffix = [&](const char* suffix) { return name.ends_with(suffix); };
  if (name.find(':') == std::string_view::npos &&
      std::ranges::any_of(std::array{".gguf", ".safetensors", ".bin", ".pth", ".json"}, is_suffix)) {
    return std::nullopt;
  }
  return parse_plain(name);
}

std::string model_stem(const std::string& path) {
  const auto split = SplitName::parse(path);
  return split ? split->stem : path.substr(0, path.rfind('.'));
}

}  // namespace caravan
