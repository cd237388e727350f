#include "cli/completion.h"

#include <algorithm>
#include <map>

#include "base/error.h"
#include "hub/aliases.h"
#include "runtime/catalog.h"

namespace caravan {
namespace {

struct Suggestions {
  bool has_files = false;
  std::map<std::string, std::string> words;  // with their descriptions
};

template <class Outline>
const Outline* find_named(const std::vector<Outline>& outlines, std::string_view name) {
  for (const Outline& outline : outlines) {
    if (outline.name == name) return &outline;
  }
  return nullptr;
}

Suggestions values_of(const ArgumentOutline& argument) {
  const bool is_model = argument.kind.starts_with("MODEL");
  Suggestions offer{.has_files = is_model || argument.kind == "FILE" || argument.kind == "OUT"};
  for (const std::string& choice : argument.choices) offer.words[choice];
  if (!is_model) return offer;
  for (const Alias& alias : aliases()) offer.words[alias.name()] = alias.repo;
  for (const CatalogEntry& entry : catalog()) {
    // Other programs chose these names, and a shell is about to read them.
    const bool is_plain = std::ranges::none_of(entry.name, [](unsigned char byte) { return byte < ' '; });
    if (entry.obstacle.empty() && is_plain) offer.words[entry.name] = "On this machine";
  }
  return offer;
}

Suggestions offer_after(const CommandOutline& program, std::span<const std::string> earlier, std::string_view typed) {
  const CommandOutline* command = &program;
  const ArgumentOutline* awaited = nullptr;
  size_t positionals = 0;
  for (const std::string& word : earlier) {
    if (awaited != nullptr) {
      awaited = nullptr;
    } else if (word.starts_with('-')) {
      const ArgumentOutline* option = find_named(command->options, word);
      if (option != nullptr && !option->kind.empty()) awaited = option;
    } else if (const CommandOutline* inner = find_named(command->commands, word)) {
      command = inner;
    } else {
      ++positionals;
    }
  }

  if (awaited != nullptr) return values_of(*awaited);
  Suggestions offer;
  if (typed.starts_with('-')) {
    for (const ArgumentOutline& option : command->options) offer.words[option.name] = option.help;
  } else if (positionals < command->positionals.size()) {
    offer = values_of(command->positionals[positionals]);
  } else if (positionals == 0) {
    for (const CommandOutline& inner : command->commands) offer.words[inner.name] = inner.help;
  }
  return offer;
}

}  // namespace

std::string completions(const CommandOutline& program, std::span<const std::string> words) {
  if (words.empty()) fail("there is no word to complete");
  const Suggestions offer = offer_after(program, words.first(words.size() - 1), words.back());
  std::string lines = offer.has_files ? "files\n" : "words\n";
  for (const auto& [word, description] : offer.words) {
    if (word.starts_with(words.back())) lines += fmt::format("{}\t{}\n", word, description);
  }
  return lines;
}

}  // namespace caravan
