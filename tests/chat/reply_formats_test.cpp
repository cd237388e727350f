// Qwen3.5's, Gemma 4's and gpt-oss's formats.
#include <fmt/ranges.h>
#include <gmock/gmock.h>

#include "chat/awkward_templates.h"
#include "chat/tiny_chat_model.h"

namespace caravan {
namespace {

using enum ToolFormat;
using testing::EndsWith;
using testing::HasSubstr;
using testing::StartsWith;
using testing::ThrowsMessage;
using Texts = std::vector<std::string>;

const auto kOneTurn = json(R"([{"role": "user", "content": "Go"}])");
const auto kOfferedTools = json(R"([{"function": {"name": "time"}},
  {"function": {"name": "note", "parameters": {"required": ["text"], "$defs": {"count": {"type": "integer"}},
    "properties": {"text": {"type": "string"}, "Count": {"$ref": "#/$defs/count"}, "on": {"type": "boolean"},
      "maybe": {"type": ["string", "null"]}, "list": {"type": "array"}, "any": {}}}}}])");
const auto kShortTools = json(R"([{"function": {"name": "time"}},
  {"function": {"name": "lamp", "strict": true, "parameters": {"required": ["on", "room", "at", "id"],
    "additionalProperties": false, "properties": {"on": {"type": "boolean"}, "room": {"enum": ["a\"b", 7, null]},
      "at": {"const": {"y": ["1"], "x:": null}}, "id": {"type": "string", "minLength": 1, "maxLength": 3}}}}}])");
const auto kYesOrNoSchema = json(R"({"enum": ["yes", "no"]})");
const Chat kChat{.messages = kOneTurn, .tools = kOfferedTools, .thinks = true};

struct Format {
  Model model(const Texts& words = {}) const { return Model(source, tags, words); }

  ToolFormat name;
  std::string source;
  Texts tags;
  std::string thought;  // the reasoning "Hm", closed
  std::string answer;   // what opens the content after that
  std::string call;     // of `time`
};
const Format kFormats[] = {
    {qwen_xml, kQwen, kCallTags, "Hm\n</think>\n\n", "", "<tool_call>\n<function=time>\n</function>\n</tool_call>"},
    {gemma4, kGemma, kGemmaTags, "<|channel>thought\nHm\n<channel|>", "", "<|tool_call>call:time{}<tool_call|>"},
    {harmony, kHarmony, kHarmonyTags, "<|channel|>analysis<|message|>Hm<|end|><|start|>assistant",
     "<|channel|>final<|message|>", "<|channel|>commentary to=functions.time <|constrain|>json<|message|>{}"}};
const Format& kQwenFormat = kFormats[0];
const Format& kGemmaFormat = kFormats[1];
const Format& kHarmonyFormat = kFormats[2];

// Short pieces, which hold no part of a tag.
Texts random_pieces(const Model& model, const std::string& text, std::mt19937& random) {
  Texts pieces(1);
  for (const Token token : model.spell(text)) {
    const bool is_tag = model.tokenizer.is_control(token);
    const bool starts_character = (model.tokenizer.piece(token).front() & 0xC0) != 0x80;
    if (is_tag || (starts_character && pieces.back().size() > random() % 9)) pieces.emplace_back();
    if (!is_tag) pieces.back() += model.tokenizer.piece(token);
  }
  // Elsewhere in the text, such a piece would take the start of a tag.
  std::erase_if(
      pieces, [](const std::string& piece) { return piece.empty() || piece.ends_with('<') || piece.ends_with("</"); });
  return pieces;
}

void expect_read(const Format& format, const std::string& written, const std::string& summary) {
  SCOPED_TRACE(written);
  const Model bytes = format.model();
  ASSERT_EQ(bytes.write({kChat}, written), summary);
  for (unsigned seed = 0; seed < 4; ++seed) {
    std::mt19937 random(seed);
    ASSERT_EQ(format.model(random_pieces(bytes, written, random)).write({kChat}, written), summary) << seed;
  }
}

JoinedReply unconstrained(const Model& model, const std::string& written, const Request& request = {kChat}) {
  ReplyDecoder decoder = model.preparer.prepare(request, 4096).decoder;
  JoinedReply reply;
  for (const Token token : model.spell(written)) reply.add(decoder.push(token, false));
  reply.add(decoder.flush());
  return reply;
}

std::string xml_call(const std::vector<std::pair<std::string, std::string>>& parameters) {
  std::string text = "<tool_call>\n<function=note>\n";
  for (const auto& [key, value] : parameters) text += fmt::format("<parameter={}>\n{}\n</parameter>\n", key, value);
  return text + "</function>\n</tool_call>";
}

TEST(NewerFormats, AreRecognised) {
  for (const Format& format : kFormats) {
    EXPECT_EQ(format.model().preparer.chat_template()->tool_format(), format.name);
    EXPECT_TRUE(template_thinks(format.source));
  }
}

TEST(NewerFormats, EndAtTheirOwnTokens) {
  const auto ends = [](const Format& format, const std::string& tag) {
    const Model model = format.model();
    return std::ranges::count(model.tokenizer.special().end, model.id(tag)) == 1;
  };
  EXPECT_TRUE(ends(kGemmaFormat, "<turn|>") && ends(kGemmaFormat, "<|tool_response>"));
  EXPECT_TRUE(ends(kHarmonyFormat, "<|call|>") && ends(kHarmonyFormat, "<|return|>"));
  EXPECT_FALSE(ends(kHarmonyFormat, "<|end|>"));
}

TEST(XmlCalls, TakeTheirTypesFromTheSchema) {
  const auto expect = [](const std::string& written, const std::string& summary) {
    expect_read(kQwenFormat, "</think>" + written, summary);
  };
  expect(xml_call({{"text", "12"}, {"Count", "12"}, {"on", "True"}, {"maybe", "None"}, {"any", "1.5"}}),
         R"(|note{"text":"12","Count":12,"on":true,"maybe":null,"any":1.5})");
  expect(xml_call({{"text", "\n \"é🙂\"\t\\\x01</param\n"}, {"maybe", "Nonesuch"}, {"any", "[1"}}),
         R"(|note{"text":"\n \"é🙂\"\t\\\u0001</param\n","maybe":"Nonesuch","any":"[1"})");
  expect("So:\n\n" + xml_call({{"text", ""}, {"list", R"(["\"</parameter>", {"a": 1}])"}}) + "\n" + kQwenFormat.call,
         R"(So:|note{"text":"","list":["\"</parameter>", {"a": 1}]}|time{})");
  expect("<function=note>\n<parameter=text>\na</parameter>\n</function>\n</tool_call>", R"(|note{"text":"a"})");
  expect("Use <function=time> or\n<function=date>", "Use <function=time> or\n<function=date>");
}

TEST(XmlCalls, AreConstrainedOnceOpened) {
  const Model model = kQwenFormat.model();
  const auto write = [&](const std::string& text) { return model.write({kChat}, "</think>" + text); };
  EXPECT_THAT(write(xml_call({})), EndsWith("<function=note>\n</"));
  EXPECT_THAT(write(xml_call({{"text", "a"}, {"Count", "many"}})), EndsWith("<parameter=Count>\nm"));
  EXPECT_THAT(write("<tool_call>\n<function=date>"), EndsWith("<function=d"));
}

TEST(GemmaCalls, BecomeJson) {
  const auto expect = [](const std::string& arguments, const std::string& summary) {
    expect_read(kGemmaFormat, "<|tool_call>call:note" + arguments + "<tool_call|>", "|note" + summary);
  };
  expect(R"({Count:-3,maybe:None,on:false,text:<|"|><|"|>})", R"({"Count":-3,"maybe":null,"on":false,"text":""})");
  expect("{text:<|\"|>\"é🙂\",\n}\\<|\"<|\"|>}", R"({"text":"\"é🙂\",\n}\\<|\""})");
  expect(R"({list:[[],{},{a b:[1.5,<|"|>x<|"|>]}],text:<|"|>1<|"|>})",
         R"({"list":[[],{},{"a b":[1.5,"x"]}],"text":"1"})");
  const std::string call = kGemmaFormat.call;
  expect_read(kGemmaFormat, kGemmaFormat.thought + "So:" + call + call, "(Hm)So:|time{}|time{}");
  expect_read(kGemmaFormat, "<|channel>thought\nUnclosed" + call, "(Unclosed)|time{}");
  EXPECT_EQ(Model(kGemma, {}).write({kChat}, R"(<|tool_call>call:note{text:<|"|>a<|"|>}<tool_call|>)"),
            R"(|note{"text":"a"})");
  EXPECT_EQ(kGemmaFormat.model().write({kChat}, "<|tool_call>call:note{text:1"), "!<|tool_call>call:note{text:1");
  EXPECT_EQ(unconstrained(kGemmaFormat.model(), "<|channel>").summary(), "");
}

TEST(HarmonyReplies, AreSortedByChannel) {
  const Format& format = kHarmonyFormat;
  const std::string next = "<|end|><|start|>assistant";
  expect_read(format, format.thought + format.answer + "Yes é🙂", "(Hm)Yes é🙂");
  expect_read(format, format.thought + format.thought + "<|channel|>commentary<|message|>So:" + next + format.call,
              "(Hm\nHm)So:|time{}");
  expect_read(format, R"( to=functions.note<|channel|>commentary json<|message|>{"text": "é"})",
              R"(|note{"text": "é"})");
  expect_read(format, "<|channel|>analysis to=functions.time code<|message|>{}", "|time{}");

  const Model model = format.model();
  EXPECT_EQ(model.write({kChat}, "<|channel|>commentary to=functions.date"), "!<|channel|>commentary to=functions.d");
  EXPECT_THAT(model.write({kChat}, format.answer + "Yes" + next), EndsWith("Yes<|end|><|start|>"));
  EXPECT_EQ(unconstrained(model, "Hello").summary(), "Hello");
  EXPECT_EQ(unconstrained(model, "<|channel|>commentary to=browser.open<|message|>{}").summary(), "({})");
  EXPECT_EQ(unconstrained(model, format.thought + format.answer + "aHmb", {.input = kChat, .stops = {"Hm"}}).summary(),
            "(Hm)a");
  // Spelled out, a tag is text.
  ReplyDecoder decoder = model.preparer.prepare({kChat}, 4096).decoder;
  JoinedReply reply;
  for (const Token token : model.spell(format.answer)) reply.add(decoder.push(token, false));
  for (const Token token : encode_mid_text(model.tokenizer, "<|end|>")) reply.add(decoder.push(token, false));
  EXPECT_EQ(reply.text, "<|end|>");
  EXPECT_THAT([] { Model(kHarmony, {}).preparer.prepare({kChat}, 4096); },
              ThrowsMessage<Error>(HasSubstr("<|start|>")));
}

TEST(HarmonyReplies, FollowTheEffortAndCanBeContinued) {
  const Model model = kHarmonyFormat.model();
  EXPECT_THAT(model.prompt({.messages = kOneTurn, .reasoning_effort = "xhigh"}), StartsWith("high<"));
  const Chat direct{.messages = kOneTurn, .thinks = false};
  EXPECT_THAT(model.prompt(direct), StartsWith("low<"));
  EXPECT_EQ(model.write({direct}, kHarmonyFormat.thought), "!<|channel|>a");
  EXPECT_EQ(model.write({direct}, kHarmonyFormat.answer + "Yes"), "Yes");
  const Chat begun{
      .messages = json(R"([{"role": "assistant", "content": "It"}])"), .tools = kOfferedTools, .continues = true};
  EXPECT_EQ(model.write({begun}, " is"), " is");
}

TEST(NewerFormats, StreamAStringBeforeItEnds) {
  const auto so_far = [](const Format& format, const std::string& text) {
    return unconstrained(format.model(), text).calls.at(0).arguments;
  };
  EXPECT_EQ(so_far(kQwenFormat, "</think><tool_call><function=note><parameter=text>\nab"), R"({"text":"ab)");
  EXPECT_EQ(so_far(kGemmaFormat, R"(<|tool_call>call:note{text:<|"|>ab)"), R"({"text":"ab)");
}

void expect_fits(const ToolCall& call) {
  const Json arguments = *json(call.arguments);
  if (call.name == "time") {
    EXPECT_EQ(arguments, Json::object());
    return;
  }
  EXPECT_EQ(arguments.size(), 4);
  EXPECT_TRUE(arguments.at("on").is_boolean());
  EXPECT_THAT(arguments.at("room").dump(), testing::AnyOf(R"("a\"b")", "7", "null"));
  EXPECT_EQ(arguments.at("at").at("y").dump() + arguments.at("at").at("x:").dump(), R"(["1"]null)");
  const std::string id = arguments.at("id");
  const auto characters = std::ranges::count_if(id, [](char byte) { return (byte & 0xC0) != 0x80; });
  EXPECT_TRUE(characters >= 1 && characters <= 3) << call.arguments;
}

TEST(NewerFormats, ObeyToolChoiceWhateverTheModelWants) {
  for (const Format& format : kFormats) {
    SCOPED_TRACE(format.call);
    const Model model = format.model();
    Chat chat{.messages = kOneTurn, .tools = kShortTools, .tool_choice = ToolChoice::required, .thinks = true};
    for (unsigned seed = 0; seed < 12; ++seed) {
      chat.forced_tool = seed % 2 == 0 ? "lamp" : "";
      const JoinedReply reply = model.babble({chat}, format.thought, seed);
      ASSERT_FALSE(reply.calls.empty()) << reply.summary();
      EXPECT_EQ(reply.text, "");
      EXPECT_TRUE(chat.forced_tool.empty() || (reply.calls.size() == 1 && reply.calls[0].name == "lamp"));
      for (const ToolCall& call : reply.calls) expect_fits(call);
    }
    const Chat none{.messages = kOneTurn, .tools = kOfferedTools, .tool_choice = ToolChoice::none, .thinks = true};
    EXPECT_THAT(model.write({none}, format.thought + format.call), StartsWith("!"));
  }
}

TEST(NewerFormats, BindOnlyTheContentToASchema) {
  for (const Format& format : kFormats) {
    SCOPED_TRACE(format.call);
    const Model model = format.model();
    const Request request{.input = kChat, .schema = kYesOrNoSchema};
    EXPECT_EQ(model.write(request, format.thought + format.answer + "\"no\""), "(Hm)\"no\"");
    EXPECT_EQ(model.write(request, format.thought + format.call), "(Hm)|time{}");
    EXPECT_THAT(model.write(request, format.thought + format.answer + "Well"), EndsWith("W"));
    EXPECT_THAT(model.write(request, format.thought.substr(0, format.thought.find("Hm") + 2)), EndsWith("Hm</s>"));
  }
}

TEST(NewerFormats, RefuseALongMaxLengthOnlyIfStrict) {
  const auto request = [](const std::string& strict) {
    return Request{Chat{kOneTurn, json(R"([{"function": {"name": "note", "strict": )" + strict +
                                       R"(, "parameters": {"properties": {"text": {"maxLength": 9000}}}}}])")}};
  };
  const Model model = kQwenFormat.model();
  const std::string text(900, '<');
  EXPECT_THAT(model.write(request("false"), "</think>" + xml_call({{"text", text}})), HasSubstr(text + "\"}"));
  EXPECT_THAT([&] { model.write(request("true"), ""); }, ThrowsMessage<Error>(HasSubstr("maxLength")));
}

// The next prompt, once the reply's calls have their results.
Prompt with_results(const Model& model, Chat chat, const JoinedReply& reply, const std::string& result) {
  Json messages = *chat.messages;
  messages.push_back({{"role", "assistant"}, {"content", reply.text}, {"reasoning_content", reply.reasoning}});
  for (const ToolCall& call : reply.calls) {
    messages[1]["tool_calls"].push_back(
        {{"id", call.id}, {"function", {{"name", call.name}, {"arguments", call.arguments}}}});
    messages.push_back({{"role", "tool"}, {"tool_call_id", call.id}, {"content", result}});
  }
  chat.messages = std::make_shared<Json>(messages);
  return model.preparer.prompt({chat});
}

TEST(NewerFormats, RenderACallAsItWasWritten) {
  const auto expect = [](const Format& format, const Chat& chat, const std::string& written) {
    const Model model = format.model();
    const JoinedReply reply = unconstrained(model, written, {chat});
    EXPECT_THAT(with_results(model, chat, reply, "Done").text,
                testing::AllOf(StartsWith(model.prompt(chat) + written), HasSubstr("Done")));
  };
  expect(kQwenFormat, kChat,
         kQwenFormat.thought + "So:\n\n" + xml_call({{"text", " 1\n"}, {"on", "True"}, {"list", "[1, 2]"}}) + "\n" +
             kQwenFormat.call);
  const std::string calls =
      R"(<|tool_call>call:note{list:[1,{a:true}],text:<|"|>"<|"|>}<tool_call|>)" + kGemmaFormat.call;
  expect(kGemmaFormat, kChat, kGemmaFormat.thought + "So:" + calls + "<|tool_response>");
  expect(kGemmaFormat, {kOneTurn, kOfferedTools}, calls + "<|tool_response>");
  expect(kHarmonyFormat, kChat,
         kHarmonyFormat.thought +
             "<|channel|>commentary<|message|>So:<|end|><|start|>assistant<|channel|>commentary "
             R"(to=functions.note <|constrain|>json<|message|>{"text":"a", "on":true}<|call|>)");
}

TEST(NewerFormats, LoseNothingAndKeepTagsInUsersTextAsText) {
  for (const Format& format : kFormats) {
    SCOPED_TRACE(format.call);
    const Model model = format.model();
    const auto controls = [&](const std::string& text) {
      const JoinedReply reply{text, text, {{"a", "note", dump_json({{"text", text}})}, {"b", "time", "{}"}}};
      const Prompt prompt = with_results(model, kChat, reply, text);
      EXPECT_THAT(prompt.text, testing::ContainsRegex("Word.*Word.*note.*Word.*time.*Word"));
      return std::ranges::count_if(prompt.ids, [&](Token token) { return model.tokenizer.is_control(token); });
    };
    EXPECT_EQ(controls(fmt::format("Word{}", fmt::join(format.tags, ""))), controls("Word"));
    EXPECT_THAT(model.prompt({json(R"([{"role": "tool", "content": "Stray"}])"), kOfferedTools}), HasSubstr("Stray"));
  }
  const Model qwen = kQwenFormat.model();
  EXPECT_THAT(with_results(qwen, kChat, {.calls = {{"a", "note", "{\"cut"}}}, "").text, HasSubstr("{\"cut"));
}

}  // namespace
}  // namespace caravan
