#include "hub/aliases.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "base/encoding.h"

namespace caravan {
namespace {

// Four bits move a small model's vectors too far, so those are not quantized.
constexpr Alias embedder(std::string_view family, std::string_view size, int megabytes, std::string_view repo,
                         std::string_view type = "") {
  return {family, size, megabytes, repo, "", type, true};
}

constexpr Alias kAliases[] = {
    {"llama3.2", "3b", 2020, "bartowski/Llama-3.2-3B-Instruct-GGUF", "meta-llama/Llama-3.2-3B-Instruct"},
    {"llama3.2", "1b", 810, "bartowski/Llama-3.2-1B-Instruct-GGUF", "meta-llama/Llama-3.2-1B-Instruct"},
    {"llama3.1", "8b", 4920, "bartowski/Meta-Llama-3.1-8B-Instruct-GGUF", "meta-llama/Llama-3.1-8B-Instruct"},
    {"llama3.1", "70b", 42500, "bartowski/Meta-Llama-3.1-70B-Instruct-GGUF", "meta-llama/Llama-3.1-70B-Instruct"},
    {"llama3.3", "70b", 42500, "bartowski/Llama-3.3-70B-Instruct-GGUF", "meta-llama/Llama-3.3-70B-Instruct"},
    {"llama3", "8b", 4920, "bartowski/Meta-Llama-3-8B-Instruct-GGUF", "meta-llama/Meta-Llama-3-8B-Instruct"},
    {"codellama", "7b", 4080, "QuantFactory/CodeLlama-7b-Instruct-hf-GGUF", "meta-llama/CodeLlama-7b-Instruct-hf"},
    {"llama-guard3", "8b", 4920, "QuantFactory/Llama-Guard-3-8B-GGUF", "meta-llama/Llama-Guard-3-8B"},
    {"llama-guard3", "1b", 960, "QuantFactory/Llama-Guard-3-1B-GGUF", "meta-llama/Llama-Guard-3-1B"},
    {"qwen3.8", "27b", 19000, "ggml-org/Qwen3.8-27B-GGUF"},
    {"qwen3.6", "35b-a3b", 22100, "unsloth/Qwen3.6-35B-A3B-GGUF"},
    {"qwen3.6", "27b", 16800, "unsloth/Qwen3.6-27B-GGUF"},
    {"qwen3.5", "9b", 5680, "unsloth/Qwen3.5-9B-GGUF"},
    {"qwen3.5", "0.8b", 530, "unsloth/Qwen3.5-0.8B-GGUF"},
    {"qwen3.5", "2b", 1280, "unsloth/Qwen3.5-2B-GGUF"},
    {"qwen3.5", "4b", 2740, "unsloth/Qwen3.5-4B-GGUF"},
    {"qwen3.5", "27b", 16700, "unsloth/Qwen3.5-27B-GGUF"},
    {"qwen3.5", "35b-a3b", 22000, "unsloth/Qwen3.5-35B-A3B-GGUF"},
    {"qwen3.5", "122b-a10b", 76500, "unsloth/Qwen3.5-122B-A10B-GGUF"},
    {"qwen3", "8b", 5030, "unsloth/Qwen3-8B-GGUF"},
    {"qwen3", "0.6b", 400, "unsloth/Qwen3-0.6B-GGUF"},
    {"qwen3", "1.7b", 1110, "unsloth/Qwen3-1.7B-GGUF"},
    {"qwen3", "4b", 2500, "unsloth/Qwen3-4B-GGUF"},
    {"qwen3", "14b", 9000, "unsloth/Qwen3-14B-GGUF"},
    {"qwen3", "30b-a3b", 18600, "unsloth/Qwen3-30B-A3B-GGUF"},
    {"qwen3", "32b", 19800, "unsloth/Qwen3-32B-GGUF"},
    {"qwen2.5", "7b", 4680, "bartowski/Qwen2.5-7B-Instruct-GGUF"},
    {"qwen2.5", "0.5b", 400, "bartowski/Qwen2.5-0.5B-Instruct-GGUF"},
    {"qwen2.5", "1.5b", 990, "bartowski/Qwen2.5-1.5B-Instruct-GGUF"},
    {"qwen2.5", "3b", 1930, "bartowski/Qwen2.5-3B-Instruct-GGUF"},
    {"qwen2.5", "14b", 8990, "bartowski/Qwen2.5-14B-Instruct-GGUF"},
    {"qwen2.5", "32b", 19900, "bartowski/Qwen2.5-32B-Instruct-GGUF"},
    {"qwen2.5", "72b", 47400, "bartowski/Qwen2.5-72B-Instruct-GGUF"},
    {"qwen2.5-coder", "7b", 4680, "bartowski/Qwen2.5-Coder-7B-Instruct-GGUF"},
    {"qwen2.5-coder", "0.5b", 400, "bartowski/Qwen2.5-Coder-0.5B-Instruct-GGUF"},
    {"qwen2.5-coder", "1.5b", 990, "bartowski/Qwen2.5-Coder-1.5B-Instruct-GGUF"},
    {"qwen2.5-coder", "3b", 1930, "bartowski/Qwen2.5-Coder-3B-Instruct-GGUF"},
    {"qwen2.5-coder", "14b", 8990, "bartowski/Qwen2.5-Coder-14B-Instruct-GGUF"},
    {"qwen2.5-coder", "32b", 19900, "bartowski/Qwen2.5-Coder-32B-Instruct-GGUF"},
    {"mistral", "7b", 4370, "bartowski/Mistral-7B-Instruct-v0.3-GGUF", "mistralai/Mistral-7B-Instruct-v0.3"},
    {"mistral-nemo", "12b", 7480, "bartowski/Mistral-Nemo-Instruct-2407-GGUF", "mistralai/Mistral-Nemo-Instruct-2407"},
    {"mixtral", "8x7b", 28400, "mradermacher/Mixtral-8x7B-Instruct-v0.1-GGUF", "mistralai/Mixtral-8x7B-Instruct-v0.1"},
    {"deepseek-r1", "8b", 4920, "bartowski/DeepSeek-R1-Distill-Llama-8B-GGUF"},
    {"deepseek-r1", "1.5b", 1120, "bartowski/DeepSeek-R1-Distill-Qwen-1.5B-GGUF"},
    {"deepseek-r1", "7b", 4680, "bartowski/DeepSeek-R1-Distill-Qwen-7B-GGUF"},
    {"deepseek-r1", "14b", 8990, "bartowski/DeepSeek-R1-Distill-Qwen-14B-GGUF"},
    {"deepseek-r1", "32b", 19900, "bartowski/DeepSeek-R1-Distill-Qwen-32B-GGUF"},
    {"deepseek-r1", "70b", 42500, "bartowski/DeepSeek-R1-Distill-Llama-70B-GGUF"},
    {"granite3.3", "8b", 4940, "ibm-granite/granite-3.3-8b-instruct-GGUF"},
    {"granite3.3", "2b", 1550, "ibm-granite/granite-3.3-2b-instruct-GGUF"},
    {"granite-code", "3b", 2130, "ibm-granite/granite-3b-code-instruct-2k-GGUF"},
    {"granite-code", "8b", 4880, "ibm-granite/granite-8b-code-instruct-4k-GGUF"},
    {"phi3", "3.8b", 2390, "bartowski/Phi-3-mini-4k-instruct-GGUF"},
    {"phi3", "14b", 8570, "bartowski/Phi-3-medium-128k-instruct-GGUF"},
    {"phi3.5", "3.8b", 2390, "bartowski/Phi-3.5-mini-instruct-GGUF"},
    {"phi4", "14b", 9050, "bartowski/phi-4-GGUF"},
    {"phi4-mini", "3.8b", 2490, "bartowski/microsoft_Phi-4-mini-instruct-GGUF"},
    {"gpt-oss", "20b", 11600, "unsloth/gpt-oss-20b-GGUF"},
    {"gpt-oss", "120b", 62800, "unsloth/gpt-oss-120b-GGUF"},
    {"gemma4", "e4b", 4980, "unsloth/gemma-4-E4B-it-GGUF"},
    {"gemma4", "e2b", 3110, "unsloth/gemma-4-E2B-it-GGUF"},
    {"gemma4", "12b", 7120, "unsloth/gemma-4-12b-it-GGUF"},
    {"gemma4", "26b-a4b", 16900, "unsloth/gemma-4-26B-A4B-it-GGUF"},
    {"gemma4", "31b", 18300, "unsloth/gemma-4-31B-it-GGUF"},
    {"gemma3", "4b", 2490, "ggml-org/gemma-3-4b-it-GGUF", "google/gemma-3-4b-it"},
    {"gemma3", "1b", 810, "ggml-org/gemma-3-1b-it-GGUF", "google/gemma-3-1b-it"},
    {"gemma3", "12b", 7300, "ggml-org/gemma-3-12b-it-GGUF", "google/gemma-3-12b-it"},
    {"gemma3", "27b", 16500, "ggml-org/gemma-3-27b-it-GGUF", "google/gemma-3-27b-it"},
    {"gemma2", "9b", 5760, "bartowski/gemma-2-9b-it-GGUF", "google/gemma-2-9b-it"},
    {"gemma2", "2b", 1710, "bartowski/gemma-2-2b-it-GGUF", "google/gemma-2-2b-it"},
    {"gemma2", "27b", 16600, "bartowski/gemma-2-27b-it-GGUF", "google/gemma-2-27b-it"},
    {"smollm2", "1.7b", 1060, "bartowski/SmolLM2-1.7B-Instruct-GGUF"},
    {"smollm2", "135m", 110, "bartowski/SmolLM2-135M-Instruct-GGUF"},
    {"smollm2", "360m", 270, "bartowski/SmolLM2-360M-Instruct-GGUF"},
    {"tinyllama", "1.1b", 670, "TheBloke/TinyLlama-1.1B-Chat-v1.0-GGUF"},
    embedder("all-minilm", "22m", 90, "sentence-transformers/all-MiniLM-L6-v2"),
    embedder("all-minilm", "33m", 130, "sentence-transformers/all-MiniLM-L12-v2"),
    embedder("bge-large", "335m", 1340, "BAAI/bge-large-en-v1.5"),
    embedder("nomic-embed-text", "137m", 270, "nomic-ai/nomic-embed-text-v1.5-GGUF", "F16"),
    embedder("qwen3-embedding", "8b", 4680, "Qwen/Qwen3-Embedding-8B-GGUF", "Q4_K_M"),
    embedder("qwen3-embedding", "0.6b", 640, "Qwen/Qwen3-Embedding-0.6B-GGUF", "Q8_0"),
    embedder("qwen3-embedding", "4b", 2500, "Qwen/Qwen3-Embedding-4B-GGUF", "Q4_K_M"),
};

constexpr std::string_view kGeneralFamilies[] = {"llama3.2", "llama3.1", "llama3.3", "qwen3", "smollm2"};

struct Refusal {
  std::string_view start;  // of the name
  std::string_view reason;
  std::string_view nearest;
};

constexpr std::string_view kReadsImages = "is a vision model, and Caravan runs text alone";
constexpr std::string_view kFullDeepSeek = "has DeepSeek's own architecture, which Caravan does not run";
constexpr std::string_view kOtherArchitecture = "has an architecture that Caravan does not run";

constexpr Refusal kRefusals[] = {
    {"llava", kReadsImages, "mistral:7b"},
    {"bakllava", kReadsImages, "mistral:7b"},
    {"llama3.2-vision", kReadsImages, "llama3.1:8b"},
    {"llama3.2-11b", kReadsImages, "llama3.1:8b"},
    {"llama3.2-90b", kReadsImages, "llama3.1:70b"},
    {"qwen2.5-vl", kReadsImages, "qwen2.5:7b"},
    {"qwen3-vl", kReadsImages, "qwen3.5:9b"},
    {"deepseek-r1-671b", kFullDeepSeek, "deepseek-r1:70b"},
    {"deepseek-v3", kFullDeepSeek, "deepseek-r1:32b"},
    {"deepseek-v3.1", kFullDeepSeek, "deepseek-r1:32b"},
    {"deepseek-v2", kFullDeepSeek, "deepseek-r1:14b"},
    {"deepseek-coder-v2", kFullDeepSeek, "qwen2.5-coder:14b"},
    {"llama4", kOtherArchitecture, "llama3.3:70b"},
    {"gemma3n", kOtherArchitecture, "gemma4:e4b"},
    {"qwen3-next", kOtherArchitecture, "qwen3.5:35b-a3b"},
};

using Words = std::vector<std::string>;

template <class Range>
bool holds(const Range& words, std::string_view word) {
  return std::find(std::begin(words), std::end(words), word) != std::end(words);
}

Words words_of(std::string_view name) {
  Words words(1);
  for (const char letter : to_lower(name)) {
    if (std::string_view("-:_").find(letter) == std::string_view::npos) {
      words.back() += letter;
    } else {
      words.emplace_back();
    }
  }
  if (words.size() > 1 && words.front() == "meta") words.erase(words.begin());
  return words;
}

// How many of the first words spell `start`, wherever it has its dashes; 0 if they do not.
size_t spelled_by(const Words& words, std::string_view start) {
  const std::string wanted = fmt::to_string(fmt::join(words_of(start), ""));
  std::string spelled;
  for (size_t count = 0; count < words.size() && spelled.size() < wanted.size();) {
    spelled += words[count++];
    if (spelled == wanted) return count;
  }
  return 0;
}

// The longest match wins: phi4-mini is not a size of phi4. Takes the family's words out of `words`.
std::string_view take_family(Words& words) {
  const Alias& best =
      *std::ranges::max_element(kAliases, {}, [&](const Alias& alias) { return spelled_by(words, alias.family); });
  const auto count = static_cast<ptrdiff_t>(spelled_by(words, best.family));
  words.erase(words.begin(), words.begin() + count);
  return count > 0 ? best.family : "";
}

bool starts_a_type(const std::string& word) {
  const size_t digit = word.find_first_of("0123456789");
  return digit != std::string::npos && holds(Words{"q", "iq", "f", "fp", "bf"}, word.substr(0, digit));
}

std::string take_type(Words& words) {
  const auto first = std::ranges::find_if(words, starts_a_type);
  std::string type = fmt::to_string(fmt::join(first, words.end(), "_"));
  words.erase(first, words.end());
  return type.starts_with("fp") ? type.erase(1, 1) : type;
}

// A word such as "base" or "v0.1" names another model, so each must be found in this one's names.
bool describes(const Words& words, const Alias& alias) {
  const Words known = words_of(fmt::format("latest-instruct-it-chat-{}-{}", alias.size, repo_title(alias.repo)));
  return std::ranges::all_of(words, [&](const std::string& word) { return holds(known, word); });
}

std::string without_tuning(std::string_view repo) {
  Words words = words_of(repo_title(repo));
  std::erase_if(words, [](const std::string& word) { return holds(Words{"instruct", "it", "pt", "hf"}, word); });
  return fmt::format("{}/{}", to_lower(repo.substr(0, repo.find('/'))), fmt::join(words, "-"));
}

}  // namespace

std::string Alias::name() const { return fmt::format("{}:{}", family, size); }

std::string AliasChoice::name() const { return type.empty() ? alias->name() : alias->name() + "-" + type; }

HubName AliasChoice::hub_name() const {
  return {std::string(alias->repo), type.empty() ? std::string(alias->usual_type) : type};
}

std::span<const Alias> aliases() { return kAliases; }

std::optional<AliasChoice> find_alias(std::string_view name) {
  Words words = words_of(name);
  const std::string_view family = take_family(words);
  std::string type = take_type(words);
  // With a dot or a slash in it, this is the name of a file that is not there.
  if (type.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789_") != std::string::npos) return std::nullopt;
  for (const Alias& alias : kAliases) {
    if (alias.family == family && describes(words, alias)) return AliasChoice{&alias, std::move(type)};
  }
  return std::nullopt;
}

std::optional<AliasChoice> alias_of(const HubName& name) {
  const auto* alias = std::ranges::find(kAliases, name.repo, &Alias::repo);
  if (alias == std::end(kAliases) || (name.type.empty() && !alias->usual_type.empty())) return std::nullopt;
  const std::string type = to_lower(name.type);
  const AliasChoice choice{alias, type == to_lower(alias->usual_type) ? "" : type};
  return find_alias(choice.name()) == choice ? std::optional(choice) : std::nullopt;
}

std::vector<std::string> aliases_in_family(std::string_view name) {
  Words words = words_of(name);
  const std::string_view family = take_family(words);
  std::vector<std::string> names;
  for (const Alias& alias : kAliases) {
    if (alias.family == family) names.push_back(alias.name());
  }
  return names;
}

std::optional<std::string> refusal_of(std::string_view name) {
  if (name.find('/') != std::string_view::npos || name.ends_with(".gguf")) return std::nullopt;
  const Words words = words_of(name);
  for (const Refusal& refusal : kRefusals) {
    if (spelled_by(words, refusal.start) > 0) {
      return fmt::format("{} {}. The nearest model that works is {}.", printable(name), refusal.reason,
                         refusal.nearest);
    }
  }
  return std::nullopt;
}

std::optional<std::string> open_alias_for(std::string_view repo) {
  for (const Alias& alias : kAliases) {
    if (!alias.original.empty() && without_tuning(alias.original) == without_tuning(repo)) return alias.name();
  }
  return std::nullopt;
}

std::vector<Alias> largest_aliases_within(uint64_t bytes, size_t count) {
  std::vector<Alias> found;
  for (const Alias& alias : kAliases) {
    if (alias.bytes() <= bytes && holds(kGeneralFamilies, alias.family)) found.push_back(alias);
  }
  std::ranges::sort(found, std::greater(), [](const Alias& alias) { return std::pair(alias.megabytes, alias.family); });
  found.resize(std::min(count, found.size()));
  return found;
}

}  // namespace caravan
