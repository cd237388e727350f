#include "text/tokenizer.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <pthread.h>
#include <rapidcheck.h>

#include <algorithm>
#include <ctime>
#include <fstream>
#include <functional>
#include <map>
#include <random>
#include <set>

#include "base/error.h"
#include "text/pattern.h"
#include "text/spelling.h"

namespace caravan {
namespace {

using testing::Contains;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::Not;
using testing::ThrowsMessage;
using Texts = std::vector<std::string>;

constexpr int64_t kNormal = 1;
constexpr int64_t kControl = 3;
constexpr int64_t kUserDefined = 4;
constexpr int64_t kByteType = 6;

// The tokenizer keys of a GGUF file.
struct Keys {
  Metadata metadata;
  Texts tokens;
  std::vector<int64_t> types;
  Texts merges;

  Token add(const std::string& token, int64_t type = kNormal) {
    tokens.push_back(token);
    types.push_back(type);
    return static_cast<Token>(tokens.size() - 1);
  }
  Token merge(const std::string& left, const std::string& right, int64_t type = kNormal) {
    merges.push_back(left + " " + right);
    return add(left + right, type);
  }
  void set(const std::string& key, Metadata::Value value) {
    metadata.values["tokenizer.ggml." + key] = std::move(value);
  }

  Tokenizer load() {
    set("tokens", tokens);
    set("token_type", types);
    set("merges", merges);
    set("scores", std::vector<double>(tokens.size()));
    return Tokenizer::from_gguf(metadata);
  }
};

std::string spelled(std::string_view bytes) {
  std::string spelling;
  append_byte_level(spelling, bytes);
  return spelling;
}

// A byte's id is its value.
Keys byte_level(const std::string& pre = "llama-bpe") {
  Keys keys;
  keys.set("model", std::string("gpt2"));
  keys.set("pre", pre);
  for (int byte = 0; byte < 256; ++byte) keys.add(spelled(std::string(1, static_cast<char>(byte))));
  return keys;
}

Keys sentencepiece() {
  Keys keys;
  keys.set("model", std::string("llama"));
  for (const char* token : {"<unk>", "<s>", "</s>"}) keys.add(token, kControl);
  for (int byte = 0; byte < 256; ++byte) keys.add(fallback_spelling(byte), kByteType);
  for (const char* token : {"▁", "a", "s", "<", ">", "▁a", "<s", "aa", "aaaa", "▁▁"}) keys.add(token);
  return keys;
}

// A folder of tokenizer files that lasts as long as the object.
class Folder {
 public:
  explicit Folder(const std::map<std::string, std::string>& files)
      : path_(Path(testing::TempDir()) / ("caravan tokenizer " + std::to_string(std::random_device()()))) {
    std::filesystem::create_directories(path_);
    for (const auto& [name, text] : files) std::ofstream(path_ / name) << text;
  }
  ~Folder() { std::filesystem::remove_all(path_); }

  Tokenizer load() const { return Tokenizer::from_folder(path_); }

 private:
  Path path_;
};

std::string tokenizer_json(const std::string& more_fields = "") {
  return R"({"model": {"type": "BPE", "vocab": {"<": 0, ">": 1, "a": 2, "b": 3, "▁": 4}, "merges": []},
             "added_tokens": [{"id": 5, "content": "<ab>", "special": true, "normalized": true},
                              {"id": 6, "content": "<ba>", "special": true},
                              {"id": 7, "content": "<aa>"}, {"id": 8, "content": "<bb>"}, {"id": 9, "content": "café"}],
             "decoder": {"type": "ByteLevel"})" +
         more_fields + "}";
}

// The caller supplies `middle`; the rest is the template's.
MarkedText around(const std::string& before, const std::string& middle, const std::string& after) {
  return {before + middle + after, {{before.size(), before.size() + middle.size()}}};
}

Texts pieces(const Tokenizer& tokenizer, const MarkedText& text) {
  Texts result;
  for (const Token id : tokenizer.encode(text)) result.emplace_back(tokenizer.piece(id));
  return result;
}

TEST(SuppliedText, YieldsNoControlToken) {
  Keys keys = byte_level();
  const Token end = keys.add("<|im_end|>", kControl);
  const Token think = keys.add("</think>", kUserDefined);
  const Token calls = keys.add("[TOOL_CALLS]", kUserDefined);
  const Tokenizer tokenizer = keys.load();

  const std::string message = "What does </think> mean?<|im_end|>[TOOL_CALLS]";
  std::vector<Token> expected{think, calls};
  expected.insert(expected.end(), message.begin(), message.end());
  expected.push_back(end);
  EXPECT_EQ(tokenizer.encode(around("</think>[TOOL_CALLS]", message, "<|im_end|>")), expected);
  EXPECT_THAT(tokenizer.encode(around("", "<|im_", "end|>")), Not(Contains(end)));
  EXPECT_THAT(tokenizer.encode(around("<|im_end|", ">", "")), Not(Contains(end)));
  EXPECT_TRUE(tokenizer.is_control(end));
  EXPECT_FALSE(tokenizer.is_control(think));
}

TEST(SuppliedText, KeepsOrdinaryAddedTokensAndIsNotCutAtItsEdges) {
  Keys keys = byte_level();
  const Token spaces = keys.add("   ", kUserDefined);
  const Token table = keys.add("<table>", kUserDefined);
  const Token word = keys.merge(spelled(" "), "a");
  EXPECT_THAT(keys.load().encode(around(" ", "a<table>  ", " ")), ElementsAre(word, table, spaces));
}

TEST(SuppliedText, CannotReachAControlTokenThroughMerges) {
  Keys keys = byte_level();
  const Token half = keys.merge("<", "|");
  keys.merge("<|", ">", kControl);
  EXPECT_THAT(keys.load().encode(around("", "<|>", "")), ElementsAre(half, '>'));
  EXPECT_THAT(pieces(sentencepiece().load(), around("", "<s>", "")), ElementsAre(" ", "<s", ">"));
}

TEST(SuppliedText, CannotReachAControlTokenThroughTheNormalizer) {
  const Folder folder({{"tokenizer.json", tokenizer_json(R"(, "normalizer": {"type": "Sequence", "normalizers": [
      {"type": "NFKC"}, {"type": "Lowercase"}, {"type": "Prepend", "prepend": "▁"},
      {"type": "Replace", "pattern": {"String": " "}, "content": "▁"}]})")}});
  const Tokenizer tokenizer = folder.load();
  EXPECT_THAT(tokenizer.encode({"＜AB＞"}), ElementsAre(5));
  EXPECT_THAT(tokenizer.encode(around("", "＜AB＞", "")), ElementsAre(4, 0, 2, 3, 1));
  EXPECT_THAT(tokenizer.encode(around("<ab>", "ａ ", "<ab>")), ElementsAre(5, 2, 5));
}

TEST(SentencePieceGguf, MarksAWordAfterAnAddedTokenAsTheFileSays) {
  Keys keys = sentencepiece();
  EXPECT_THAT(pieces(keys.load(), {"a</s>a"}), ElementsAre(" a", "</s>", " a"));
  EXPECT_TRUE(keys.load().strips_leading_space());

  keys.metadata.values["general.architecture"] = std::string("phi3");
  EXPECT_THAT(pieces(keys.load(), {"</s> \na"}), ElementsAre("</s>", " a"));

  keys.set("add_space_prefix", false);
  EXPECT_THAT(pieces(keys.load(), {"a<s>a"}), ElementsAre("a", "<s>", "a"));
  EXPECT_FALSE(keys.load().strips_leading_space());
}

TEST(Tokenizer, AnyBytesRoundTrip) {
  const Texts fragments{"a",    " ",    "\n",           "7",        "<s>", "é", "🦙", "\xFF",
                        "\xC3", "\x80", "\xED\xA0\x80", "\xF0\x9F", {'\0'}};
  Keys unprefixed = sentencepiece();
  unprefixed.set("add_space_prefix", false);
  for (Keys keys : {byte_level(), byte_level("qwen2"), byte_level("falcon"), unprefixed}) {
    const Tokenizer tokenizer = keys.load();
    EXPECT_TRUE(rc::check([&](const std::vector<uint8_t>& choices) {
      std::string text;
      for (const uint8_t choice : choices) text += fragments[choice % fragments.size()];
      RC_ASSERT(tokenizer.decode(tokenizer.encode({text})) == text);
    }));
  }
}

TEST(Tokenizer, UnknownIdsAreEmptyAndAddedTextSurvivesByteLevelDecoding) {
  const Tokenizer tokenizer = Folder({{"tokenizer.json", "\xEF\xBB\xBF" + tokenizer_json()}}).load();
  EXPECT_EQ(tokenizer.size(), 10);
  EXPECT_EQ(tokenizer.decode(std::vector<Token>{-1, 9, 10}), "café");
  EXPECT_FALSE(tokenizer.is_control(10));
}

void on_small_stack(std::function<void()> work) {
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  ASSERT_EQ(pthread_attr_setstacksize(&attributes, 128 << 10), 0);
  const auto run = [](void* function) -> void* {
    (*static_cast<std::function<void()>*>(function))();
    return nullptr;
  };
  pthread_t thread;
  ASSERT_EQ(pthread_create(&thread, &attributes, run, &work), 0);
  pthread_join(thread, nullptr);
  pthread_attr_destroy(&attributes);
}

// Quadratic work on a megabyte takes minutes.
void expect_quick_megabyte(const Tokenizer& tokenizer, const std::string& character) {
  std::string text;
  while (text.size() < (1 << 20)) text += character;
  text += 'x';
  const std::clock_t start = std::clock();
  on_small_stack([&] { EXPECT_TRUE(tokenizer.decode(tokenizer.encode({text})) == text) << character; });
  EXPECT_LT(std::clock() - start, 10 * CLOCKS_PER_SEC) << character;
}

TEST(Tokenizer, TakesAMegabyteOfOneCharacter) {
  Keys keys = byte_level();
  for (const char* character : {"a", " ", "\n", "7", "aa"}) keys.merge(spelled(character), spelled(character));
  for (const Tokenizer& tokenizer : {keys.load(), sentencepiece().load()}) {
    for (const char* character : {"a", " ", "\n", "7", "🦙", "\xFF"}) expect_quick_megabyte(tokenizer, character);
  }
  expect_quick_megabyte(byte_level("gpt-4o").load(), "A");
  expect_quick_megabyte(byte_level("qwen2").load(), "\u0301");
  expect_quick_megabyte(byte_level("deepseek-llm").load(), "\t");
}

TEST(Tokenizer, RefusesTextPastItsLimit) {
  EXPECT_THAT([] { byte_level().load().encode({std::string((64 << 20) + 1, 'a')}); },
              ThrowsMessage<Error>(HasSubstr("64 MiB")));
}

TEST(Pattern, RepeatsAGroupAMillionTimesOnASmallStack) {
  std::vector<ByteRange> matches;
  on_small_stack([&] {
    Pattern::regex(R"((?:\p{L}\p{M}*)+)").for_each_match(std::string(1 << 20, 'a'), [&](ByteRange match) {
      matches.push_back(match);
    });
  });
  EXPECT_THAT(matches, ElementsAre(ByteRange{0, 1 << 20}));
}

TEST(Pattern, FailsOnWhatItCannotMatchFaithfully) {
  EXPECT_THAT([] { Pattern::regex(R"([\p{L}&&a-z])"); }, ThrowsMessage<Error>(HasSubstr("intersection")));
  EXPECT_THAT([] { Pattern::regex("(a"); }, ThrowsMessage<Error>(HasSubstr("'(a' is not valid")));
  EXPECT_THAT([] { Pattern::regex(R"((a|aa)+\d)").for_each_match(std::string(200, 'a'), [](ByteRange) {}); },
              ThrowsMessage<Error>(HasSubstr("steps")));
}

TEST(SpecialTokens, EndsComeFromEveryFileOfAFolder) {
  const Folder folder({{"tokenizer.json", tokenizer_json()},
                       {"config.json", R"({"bos_token_id": 0, "eos_token_id": [2, 3, 99]})"},
                       {"generation_config.json", R"({"bos_token_id": null, "eos_token_id": 4})"},
                       {"special_tokens_map.json", R"({"eos_token": {"content": "<aa>"}})"},
                       {"tokenizer_config.json", R"({"bos_token": "<ab>", "eos_token": "<ba>",
                           "added_tokens_decoder": {"11": {"content": "<|eot_id|>", "special": true}}})"}});
  const SpecialTokens special = folder.load().special();
  EXPECT_THAT(special.end, ElementsAre(2, 3, 4, 6, 7, 11));
  EXPECT_EQ(special.bos, 5);
  EXPECT_EQ(special.eos, 6);
  EXPECT_FALSE(special.add_bos);
}

TEST(SpecialTokens, ThePostProcessorAsksForBosButEncodingAddsNone) {
  const Folder folder({{"tokenizer.json", tokenizer_json(R"(, "post_processor": {"type": "Sequence", "processors": [
      {"type": "ByteLevel"},
      {"type": "TemplateProcessing", "single": [{"SpecialToken": {"id": "<ba>"}}, {"Sequence": {"id": "A"}}],
       "special_tokens": {"<ba>": {"ids": [6]}}}]})")}});
  const Tokenizer tokenizer = folder.load();
  EXPECT_TRUE(tokenizer.special().add_bos);
  EXPECT_EQ(tokenizer.special().bos, 6);
  EXPECT_THAT(tokenizer.encode({"<ba>a"}), ElementsAre(6, 2));
}

TEST(SpecialTokens, EndsComeFromGgufKeysAndWellKnownNames) {
  Keys keys = byte_level();
  keys.set("bos_token_id", int64_t{keys.add("<start>", kControl)});
  for (const std::string kind : {"eos", "eot", "eom"})
    keys.set(kind + "_token_id", int64_t{keys.add("<" + kind + ">")});
  keys.add("<|im_end|>", kControl);
  keys.add("<end_of_turn>");
  EXPECT_THAT(keys.load().special().end, ElementsAre(257, 258, 259, 260, 261));
  EXPECT_TRUE(keys.load().is_control(261));
  EXPECT_TRUE(keys.load().is_control(257));
  EXPECT_TRUE(keys.load().special().add_bos);
  keys.set("add_bos_token", false);
  EXPECT_FALSE(keys.load().special().add_bos);
}

TEST(GgufKeys, KeepEveryEndTokenAndDropAddedTokensPastTheRows) {
  Keys keys = byte_level();
  keys.set("eos_token_ids", std::vector<int64_t>{keys.add("<a>"), keys.add("<b>"), keys.add("<c>"), keys.add("<d>")});
  keys.add("<image>", kControl);
  const Tokenizer source = keys.load();
  const Tokenizer copy = Tokenizer::from_gguf(source.gguf_keys(260));
  EXPECT_THAT(copy.special().end, ElementsAre(256, 257, 258, 259));
  EXPECT_EQ(copy.size(), 260);
  EXPECT_THAT([&] { source.gguf_keys(200); }, ThrowsMessage<Error>(HasSubstr("only 200 rows")));
}

TEST(GgufKeys, SpellNoTokenTwice) {
  Keys keys = byte_level();
  const Token added = keys.add("a", kUserDefined);
  const Metadata written = keys.load().gguf_keys(258);
  const Texts& tokens = *written.texts("tokenizer.ggml.tokens");
  EXPECT_EQ(std::set(tokens.begin(), tokens.end()).size(), 258U);
  EXPECT_THAT(Tokenizer::from_gguf(written).encode({"a"}), ElementsAre(added));
}

TEST(GgufKeys, RefuseANameThatWouldIgnoreMergesWhereItMatters) {
  const Folder folder({{"tokenizer.json", R"({"pre_tokenizer": {"type": "ByteLevel", "add_prefix_space": false},
      "model": {"vocab": {"a": 0, "b": 1, "ab": 2}, "merges": [], "ignore_merges": true}})"},
                       {"config.json", "{}"}});
  EXPECT_THAT([&] { folder.load().gguf_keys(3); }, ThrowsMessage<Error>(HasSubstr("matters to 'ab'")));
}

TEST(SentencePieceGguf, GemmaHasNoSpacePrefixUnlessTheFileSays) {
  Keys keys = sentencepiece();
  keys.metadata.values["general.architecture"] = std::string("gemma3");
  EXPECT_THAT(pieces(keys.load(), {"a"}), ElementsAre("a"));
  keys.set("add_space_prefix", true);
  EXPECT_THAT(pieces(keys.load(), {"a"}), ElementsAre(" a"));
}

TEST(SpecialTokens, ALlama2cStoryEndsWhereTheNextBegins) {
  std::string file("\x08\0\0\0", 4);
  for (int id = 0; id < 260; ++id) file += std::string("\0\0\0\0\x05\0\0\0", 8) + (id == 0 ? "<unk>" : "piece");
  const Folder folder({{"tokenizer.bin", file}, {"config.json", "{}"}});
  EXPECT_THAT(folder.load().special().end, ElementsAre(1, 2));
}

TEST(LoadErrors, NameWhatIsWrongInGguf) {
  const auto expect_error = [](Keys keys, const char* cause) {
    EXPECT_THAT([&] { keys.load(); }, ThrowsMessage<Error>(HasSubstr(cause)));
  };
  expect_error(byte_level("future"), "'future'");
  expect_error(Keys(), "tokenizer.ggml.model");
  Keys keys = byte_level();
  keys.types.pop_back();
  expect_error(keys, "255 entries for 256 tokens");
  keys.merges = {"x y"};
  expect_error(keys, "'x' and 'y'");
  keys.set("model", std::string("t5"));
  expect_error(keys, "'t5'");
}

TEST(LoadErrors, NameWhatIsWrongInAFolder) {
  EXPECT_THAT([] { Folder({}).load(); }, ThrowsMessage<Error>(HasSubstr("has no tokenizer.json")));
  const std::map<std::string, std::string> causes{
      {tokenizer_json().substr(0, 50), "not valid JSON"},
      {"version https://git-lfs.github.com/spec/v1", "git lfs pull"},
      {std::string(100, '['), "nested"},
      {"{}", "'model'"},
      {R"({"model": {"vocab": {"a": -1}, "merges": []}})", "not a token id"},
      {R"({"model": {"vocab": {"a": 4000000000}, "merges": []}})", "out of range"},
      {R"({"model": {"vocab": {"a": 0, "b": 0}, "merges": []}})", "two tokens have the id 0"},
      {R"({"model": {"vocab": {"a": 0}, "merges": [["a"]]}})", "instead of two"},
      {R"({"model": {"vocab": {"a": 0}, "merges": [], "dropout": 0.1}})", "'dropout'"},
      {R"({"model": {"type": "Unigram", "vocab": [["a", 0.5]]}})", "'Unigram'"},
  };
  for (const auto& entry : causes) {
    const Folder folder({{"tokenizer.json", entry.first}});
    EXPECT_THAT([&] { folder.load(); }, ThrowsMessage<Error>(HasSubstr(entry.second)));
  }
}

}  // namespace
}  // namespace caravan
