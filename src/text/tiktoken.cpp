#include "text/tiktoken.h"

#include <map>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "base/encoding.h"
#include "base/error.h"
#include "text/gguf_pre_tokenizers.h"
#include "text/spelling.h"

namespace caravan {
namespace {

constexpr size_t kLlama3Ranks = 128000;
constexpr int kSpecialTokens = 256;

std::optional<std::string> from_base64(std::string_view text) {
  constexpr std::string_view kDigits = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
  if (text.size() % 4 != 0) return std::nullopt;
  std::string bytes;
  unsigned bits = 0;
  int count = 0;
  for (const char digit : text.substr(0, text.find_last_not_of('=') + 1)) {
    const size_t value = kDigits.find(digit);
    if (value == std::string_view::npos) return std::nullopt;
    bits = bits << 6 | value;
    count += 6;
    if (count < 8) continue;
    count -= 8;
    bytes += static_cast<char>(bits >> count);
  }
  return bytes;
}

Vocabulary read_ranks(std::string_view text) {
  StringList spellings;
  std::string spelling;
  for (const std::string_view line : nonempty_lines(text)) {
    const size_t space = line.find(' ');
    const std::optional<std::string> bytes = from_base64(line.substr(0, space));
    if (!bytes || bytes->empty() || line.substr(space + 1) != std::to_string(spellings.size())) {
      fail("'{}' is not a token in Base64 with the rank {}; download the file again", printable(line, 40),
           spellings.size());
    }
    spelling.clear();
    append_byte_level(spelling, *bytes);
    spellings.push_back(spelling);
  }
  if (spellings.size() > kLlama3Ranks) {
    fail("it is a tiktoken file of {} tokens, and only Llama 3's, of {}, is supported; add the model's tokenizer.json",
         spellings.size(), kLlama3Ranks);
  }
  return Vocabulary(std::move(spellings));
}

// As the tokenizer.json of the same models has them.
std::vector<AddedToken> special_tokens(Token first, Llama3Names names) {
  std::map<int, std::string_view> named = {
      {0, "begin_of_text"}, {1, "end_of_text"}, {6, "start_header_id"}, {7, "end_header_id"}, {9, "eot_id"}};
  if (names == Llama3Names::since_3_1) named.insert({{4, "finetune_right_pad_id"}, {8, "eom_id"}, {10, "python_tag"}});
  std::vector<AddedToken> tokens;
  for (int index = 0, reserved = 0; index < kSpecialTokens; ++index) {
    const std::string content = named.contains(index) ? fmt::format("<|{}|>", named[index])
                                                      : fmt::format("<|reserved_special_token_{}|>", reserved++);
    tokens.push_back({.id = first + index, .content = content, .special = true});
  }
  return tokens;
}

}  // namespace

TokenizerSpec read_llama3_tiktoken(std::string_view text, Llama3Names names) {
  TokenizerSpec spec{Bpe(read_ranks(text), {.ignore_merges = true}), byte_level_pipeline("llama-bpe").pipeline};
  const Token count = spec.bpe.vocabulary().size();
  std::vector<double> scores(count);
  for (Token id = 0; id < count; ++id) scores[id] = -id;
  spec.bpe.rank_by_score(scores);
  spec.added = special_tokens(count, names);
  spec.bos = count;
  spec.eos = count + 1;
  spec.add_bos = true;
  return spec;
}

}  // namespace caravan
