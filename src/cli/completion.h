#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace caravan {

// What the scripts in packaging/completions pass first. They ship with the program, so this is free to change.
inline constexpr std::string_view kCompletionRequest = "__complete";

struct ArgumentOutline {
  std::string name;  // "--threads", or "MODEL" for a positional one
  std::string kind;  // of its value, as --help shows it; empty for a flag
  std::string help;
  std::vector<std::string> choices;
};

struct CommandOutline {
  std::string name;
  std::string help;
  std::vector<ArgumentOutline> options;
  std::vector<ArgumentOutline> positionals;
  std::vector<CommandOutline> commands;
};

// What the last of `words` may become: a line of "files" or "words", which says whether file names also fit, and then
// a line for each word, with its description after a tab.
std::string completions(const CommandOutline& program, std::span<const std::string> words);

}  // namespace caravan
