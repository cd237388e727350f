#include "text/gguf_pre_tokenizers.h"

#include <algorithm>
#include <string>
#include <utility>
#include <vector>

#include "base/encoding.h"
#include "base/error.h"
#include "text/pipeline_comparison.h"

namespace caravan {
namespace {

enum Trait : unsigned {
  gpt2_split = 1U << 0,  // GPT-2's split follows the family's own
  nfc = 1U << 1,
  ignores_merges = 1U << 2,
  adds_bos = 1U << 3,
};

struct Family {
  std::vector<std::string_view> names;  // the first is the one that we write
  unsigned traits = 0;
  std::vector<std::string> splits;        // each isolates its matches
  std::vector<std::string> later_splits;  // the same, once the bytes are spelled
};

// The patterns are those that each family's tokenizer.json declares, or ones that cut text in the same places.
std::vector<Family> families() {
  const std::string contraction = "(?i:'s|'t|'re|'ve|'m|'ll|'d)";
  const std::string lead = R"([^\r\n\p{L}\p{N}]?)";
  const std::string spaces = R"(|\s*[\r\n]+|\s+(?!\S)|\s+)";
  const std::string digit = R"(\p{N})";
  const std::string three_digits = R"(\p{N}{1,3})";
  const auto words = [&](const std::string& number) {
    return contraction + "|" + lead + R"(\p{L}+|)" + number + R"(| ?[^\s\p{L}\p{N}]+[\r\n]*)" + spaces;
  };
  const auto cased_words = [&](const std::string& suffix, const std::string& number) {
    const std::string upper = R"([\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}])";
    const std::string lower = R"([\p{Ll}\p{Lm}\p{Lo}\p{M}])";
    return lead + upper + "*" + lower + "+" + suffix + "|" + lead + upper + "+" + lower + "*" + suffix + "|" + number +
           R"(| ?[^\s\p{L}\p{N}]+[\r\n/]*)" + spaces;
  };
  const std::string marked_words =
      contraction + "|" + lead + R"([\p{L}\p{M}]+|\p{N}| ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*)" + spaces;
  const std::string ascii_punctuation = R"(!-/:-@\[-`{-~)";
  const std::string deepseek_cjk = R"([\x{0800}-\x{9FA5}\x{AC00}-\x{D7FF}]+)";
  // DeepSeek LLM's long list of letters: the cased ones, less these ranges.
  const std::string cased_letters =
      R"(\s?[^\P{L&}\x{0560}-\x{0588}\x{10C7}-\x{10FF}\x{1C80}-\x{1C8F}\x{2D00}-\x{2D2D}\x{A790}-\x{A7FA})"
      R"(\x{AB30}-\x{AB68}\x{10570}-\x{105BC}\x{16E40}-\x{1DFFF}]+)";
  const std::string bloom_words = R"( ?[^(\s|.,!?\x{2026}\x{3002}\x{FF0C}\x{3001}\x{0964}\x{06D4}\x{060C})]+)";

  return {
      {{"llama-bpe", "llama3", "llama-v3", "falcon3", "falcon-h1", "lfm2"},
       ignores_merges | adds_bos,
       {words(three_digits)}},
      {{"glm4"}, ignores_merges, {words(three_digits)}},
      {{"dbrx", "smaug-bpe", "chatglm-bpe"}, 0, {words(three_digits)}},
      {{"qwen2", "deepseek-r1-qwen", "megrez"}, nfc, {words(digit)}},
      {{"stablelm2", "hunyuan", "grok-2"}, 0, {words(digit)}},
      {{"qwen35"}, nfc, {marked_words}},
      {{"gpt-2", "phi-2", "jais", "granite-docling", "exaone4", "gigachat", "trillion"}, gpt2_split},
      {{"mpt", "olmo"}, gpt2_split | nfc},
      {{"smollm", "starcoder", "refact", "codeshell", "exaone", "minerva-7b"}, gpt2_split, {digit}},
      {{"command-r"}, gpt2_split | nfc, {digit}},
      {{"tekken", "pixtral"}, ignores_merges | adds_bos, {cased_words("", digit)}},
      {{"gpt-4o", "llama4"}, 0, {cased_words(contraction + "?", three_digits)}},
      {{"falcon"}, gpt2_split, {R"([\p{P})" + ascii_punctuation + "]+"}, {"[0-9]{3}"}},
      {{"default"}, gpt2_split, {R"([\p{P}$+<=>^~|]+)"}, {"[0-9]{3}"}},
      {{"deepseek-coder"}, 0, {R"([\r\n])", R"(\s?\p{L}+)", R"(\s?\p{P}+)", deepseek_cjk, digit}},
      {{"deepseek-llm"},
       0,
       {R"([\r\n])", cased_letters,
        R"(\s?[!-/:-~\x{FF01}-\x{FF0F}\x{FF1A}-\x{FF5E}\x{2018}-\x{201F}\x{3000}-\x{3002}]+)", R"((?<!\s)\s++$)",
        deepseek_cjk, R"(\p{N}+)"}},
      {{"deepseek-v3", "hunyuan-dense"},
       0,
       {three_digits, R"([\x{4E00}-\x{9FA5}\x{3040}-\x{30FF}]+)",
        "[" + ascii_punctuation + R"(][A-Za-z]+|[^\r\n\p{L}\p{P}\p{S}]?[\p{L}\p{M}]+| ?[\p{P}\p{S}]+[\r\n]*)" +
            spaces}},
      {{"bloom", "poro-chat", "gpt3-finnish"}, 0, {bloom_words}},
      {{"viking"}, 0, {bloom_words, digit}},
  };
}

NamedPipeline build(const Family& family, std::optional<bool> composes) {
  const auto has = [&](Trait trait) { return (family.traits & trait) != 0; };
  TextPipeline pipeline;
  if (composes.value_or(has(nfc))) pipeline.normalizers.push_back(unicode_normalizer(unicode::Form::nfc));
  for (const std::string& split : family.splits) pipeline.pre_tokenizers.push_back(split_stage(Pattern::regex(split)));
  pipeline.pre_tokenizers.push_back(byte_level_stage(false, has(gpt2_split)));
  for (const std::string& split : family.later_splits) {
    pipeline.pre_tokenizers.push_back(split_stage(Pattern::regex(split)));
  }
  pipeline.decoder.steps.push_back(byte_level_decoder());
  return {std::move(pipeline), has(ignores_merges), has(adds_bos)};
}

}  // namespace

NamedPipeline byte_level_pipeline(std::string_view name, std::optional<bool> composes) {
  for (const Family& family : families()) {
    if (std::find(family.names.begin(), family.names.end(), name) != family.names.end()) return build(family, composes);
  }
  fail("the pre-tokenizer '{}' (tokenizer.ggml.pre) is not supported; run the model's Hugging Face folder instead",
       printable(name));
}

std::optional<std::string_view> name_of_pipeline(const TextPipeline& pipeline, bool ignore_merges) {
  const bool composes = composes_accents(pipeline);
  std::optional<std::string_view> nearest;
  for (const Family& family : families()) {
    const NamedPipeline named = build(family, composes);
    if (!make_same_words(pipeline, named.pipeline)) continue;
    if (named.ignore_merges == ignore_merges) return family.names.front();
    if (!nearest) nearest = family.names.front();
  }
  return nearest;
}

}  // namespace caravan
