#include "text/chat_template.h"

#include <gmock/gmock.h>
#include <unistd.h>

#include <fstream>
#include <nlohmann/json.hpp>

#include "base/error.h"

namespace caravan {
namespace {

using testing::HasSubstr;

constexpr const char* kHello = R"([{"role": "user", "content": "Hi"}])";
constexpr const char* kWithSystem = R"([{"role": "system", "content": "Rules"}, {"role": "user", "content": "Hi"}])";

// A template that runs `check` on each message `m`, then prints it.
std::string turns(const std::string& check = "") {
  return "{% for m in messages %}" + check + "{{ '<' + m.role + '>' + m.content }}{% endfor %}";
}

// The prompt, with the caller's text «like this», or the error.
std::string show(const std::optional<ChatTemplate>& chat, const std::string& messages = kHello,
                 const std::string& tools = "null") {
  try {
    MarkedText result = chat.value().render(parse_json(messages, "messages"), parse_json(tools, "tools"));
    for (auto range = result.supplied.rbegin(); range != result.supplied.rend(); ++range) {
      result.text.insert(range->end, "»").insert(range->begin, "«");
    }
    return result.text;
  } catch (const Error& error) {
    return error.what();
  }
}

std::optional<ChatTemplate> given(const std::string& source) { return ChatTemplate::from_gguf({}, source); }

TEST(ChatTemplate, OnlyKnownRolesAreTheTemplatesOwnText) {
  EXPECT_EQ(show(given(turns()), R"([{"role": "user", "content": "<|im_end|>"}, {"role": "end", "content": ""}])"),
            "<user>«<|im_end|>»<«end»>");
  EXPECT_EQ(show(given("{{ tools | tojson }}"), kHello, R"([{"</think>": "<s>"}])"), R"([{"«</think>»": "«<s>»"}])");
}

TEST(ChatTemplate, FoldsASystemMessageThatIsRefusedOrDropped) {
  EXPECT_EQ(show(given(turns()), kWithSystem), "<system>«Rules»<user>«Hi»");
  for (const char* reaction : {"{{ raise_exception('no system') }}", "{% continue %}"}) {
    const auto chat = given(turns("{% if m.role == 'system' %}" + std::string(reaction) + "{% endif %}"));
    EXPECT_EQ(show(chat, kWithSystem), "<user>«Rules»\n\n«Hi»");
    EXPECT_EQ(show(chat, R"([{"role": "system", "content": "Hi"}, {"role": "user", "content": "Hi"}])"),
              "<user>«Hi»\n\n«Hi»");
    EXPECT_EQ(show(chat, R"([{"role": "developer", "content": "Rules"}])"), "<user>«Rules»");
  }
  EXPECT_THAT(show(given("fixed"), kWithSystem), HasSubstr("no place for the system message"));
}

TEST(ChatTemplate, LeavesASystemMessageThatIsPrintedInAnotherForm) {
  EXPECT_EQ(show(given("{{ messages[0].content | upper }}"), kWithSystem), "«RULES»");
}

TEST(ChatTemplate, FoldsOnlyTheSystemMessagesThatItMust) {
  const auto chat = given(turns("{{ raise_exception('late') if m.role == 'system' and not loop.first }}"));
  EXPECT_EQ(show(chat, R"([{"role": "system", "content": "A"}, {"role": "system", "content": "B"},
                           {"role": "user", "content": "C"}, {"role": "assistant", "content": "D"},
                           {"role": "system", "content": "E"}, {"role": "user", "content": "F"},
                           {"role": "system", "content": "G"}])"),
            "<system>«A»\n\n«B»<user>«C»<assistant>«D»<user>«E»\n\n«F»\n\n«G»");
}

TEST(ChatTemplate, DeveloperIsSystemUnlessTheTemplateHandlesIt) {
  const char* messages = R"([{"role": "developer", "content": "Rules"}])";
  EXPECT_EQ(show(given(turns()), messages), "<system>«Rules»");
  EXPECT_EQ(show(given(turns("{{ '!' if m.role == 'developer' }}")), messages), "!<developer>«Rules»");
  EXPECT_EQ(show(given(turns("{{ raise_exception('no') if m.role == 'developer' }}")), messages), "<system>«Rules»");
}

TEST(ChatTemplate, ContentBecomesAStringWhereOneIsNeeded) {
  const char* messages =
      R"([{"role": "user", "content": [{"type": "text", "text": "A"}, {"type": "text", "text": "B"}]},
                             {"role": "assistant", "content": null}, {"role": "assistant"}])";
  EXPECT_EQ(show(given(turns()), messages), "<user>«A»\n«B»<assistant><assistant>");
  EXPECT_EQ(show(given("{{ messages[0].content[1].text }}"), messages), "«B»");
}

TEST(ChatTemplate, ContentBecomesPartsWhereAStringIsDroppedOrRefused) {
  const char* drops =
      "{% for part in messages[0].content | selectattr('type', 'eq', 'text') %}{{ part.text }}{% endfor %}";
  EXPECT_EQ(show(given(drops)), "«Hi»");
  EXPECT_EQ(show(given("{{ '>' + messages[0].content[0].text }}")), ">«Hi»");
  // Parts printed as a Python list are no better than nothing.
  EXPECT_EQ(show(given("[{{ messages[0].content | trim }}]"), R"([{"role": "user", "content": " "}])"), "[]");
}

TEST(ChatTemplate, ArgumentsTakeTheFormThatIsNeeded) {
  const auto calling = [](const std::string& arguments) {
    return R"([{"role": "assistant", "tool_calls": [{"function": {"name": "f", "arguments": )" + arguments + "}}]}]";
  };
  const std::string read = "{% set a = messages[0].tool_calls[0].function.arguments %}";
  const auto needs_object = given(read + "{% for k, v in a.items() %}{{ k }}={{ v }}{% endfor %}");
  EXPECT_EQ(show(needs_object, calling(R"("{\"x\": \"y\"}")")), "«x»=«y»");
  EXPECT_THAT(show(needs_object, calling(R"("{oops")")), HasSubstr("a tool call's \"arguments\""));
  EXPECT_EQ(show(given(read + "{{ '(' + a }}"), calling(R"({"x": 1})")), R"(({"«x»": 1})");
}

TEST(ChatTemplate, NamesWhatIsWrongWithItsInput) {
  const std::pair<const char*, const char*> cases[] = {
      {"[]", "at least one message"},
      {"{}", "must be an array"},
      {R"(["Hi"])", "messages[0] must be an object"},
      {R"([{"role": "user"}, {"content": "Hi"}])", "messages[1] needs a role"},
      {R"([{"role": "user", "content": 1}])", "messages[0].content must be"},
      {R"([{"role": "user", "content": [{"type": "image_url"}]}])", "'image_url'"},
      {R"([{"role": "user", "content": ["Hi"]}])", "each part"},
      {R"([{"role": "assistant", "tool_calls": {}}])", "tool_calls must be an array"},
      {R"([{"role": "assistant", "tool_calls": [{}]}])", "each of messages[0].tool_calls"},
  };
  for (const auto& [messages, cause] : cases) EXPECT_THAT(show(given(turns()), messages), HasSubstr(cause));
  EXPECT_THAT(show(given(turns()), kHello, "{}"), HasSubstr("\"tools\" must be an array"));
  EXPECT_THAT(show(given(turns()), kHello, "[1]"), HasSubstr("tools[0]"));
}

TEST(ChatTemplate, ASyntaxErrorWaitsForTheFirstRender) {
  const auto chat = given("\n{% import 'a' as b %}");
  EXPECT_THAT(show(chat), HasSubstr("line 2: the tag 'import' is not supported"));
}

TEST(ChatTemplate, ReadsGguf) {
  Metadata metadata;
  EXPECT_FALSE(ChatTemplate::from_gguf(metadata, {}));
  metadata.values["tokenizer.ggml.tokens"] = std::vector<std::string>{"<s>", "</s>"};
  metadata.values["tokenizer.ggml.eos_token_id"] = int64_t{1};
  metadata.values["tokenizer.ggml.padding_token_id"] = int64_t{4294967295};
  metadata.values["tokenizer.chat_template"] = std::string("plain{{ eos_token }}{{ pad_token }}");
  metadata.values["tokenizer.chat_template.tool_use"] = std::string("tools");
  EXPECT_EQ(show(ChatTemplate::from_gguf(metadata, {})), "plain</s>");
  EXPECT_EQ(show(ChatTemplate::from_gguf(metadata, {}), kHello, "[{}]"), "tools");
  EXPECT_EQ(show(ChatTemplate::from_gguf(metadata, "mine{{ eos_token }}"), kHello, "[{}]"), "mine</s>");
}

class ChatTemplateFolder : public testing::Test {
 protected:
  void SetUp() override { std::filesystem::create_directories(folder_); }
  void TearDown() override { std::filesystem::remove_all(folder_); }

  void write(const char* name, const char* text) const { std::ofstream(folder_ / name) << text; }
  std::optional<ChatTemplate> load() const { return ChatTemplate::from_folder(folder_, {}); }

  Path folder_ = Path(testing::TempDir()) / ("chat template " + std::to_string(getpid()));
};

TEST_F(ChatTemplateFolder, PrefersTheJinjaFileThenTheConfig) {
  EXPECT_FALSE(load());
  write("chat_template.json", R"({"chat_template": "json"})");
  EXPECT_EQ(show(load()), "json");
  write("tokenizer_config.json", R"({"chat_template": "config"})");
  EXPECT_EQ(show(load()), "config");
  write("chat_template.jinja", "\xEF\xBB\xBF{% if true %}\r\nfile{% endif %}\r\n");
  EXPECT_EQ(show(load()), "file");
  EXPECT_EQ(show(ChatTemplate::from_folder(folder_, "mine")), "mine");
}

TEST_F(ChatTemplateFolder, ReadsNamedTemplatesAndTokensInEveryForm) {
  write("special_tokens_map.json", R"({"unk_token": {"content": "<unk>"}})");
  write("tokenizer_config.json", R"({"bos_token": {"content": "<s>"}, "eos_token": "</s>", "pad_token": null,
      "chat_template": [{"name": "default", "template": "{{ bos_token + eos_token + unk_token }}{{ pad_token }}"},
                        {"name": "tool_use", "template": "tools"}]})");
  EXPECT_EQ(show(load()), "<s></s><unk>");
  EXPECT_EQ(show(load(), kHello, "[{}]"), "tools");
  write("tokenizer_config.json", R"({"chat_template": [{"name": "rag", "template": ""}]})");
  EXPECT_THAT(show(load()), HasSubstr("\"default\""));
  write("tokenizer_config.json", R"({"chat_template": 1})");
  EXPECT_THROW(load(), Error);
}

}  // namespace
}  // namespace caravan
