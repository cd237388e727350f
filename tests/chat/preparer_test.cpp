#include "chat/preparer.h"

#include <gmock/gmock.h>
#include <nlohmann/json.hpp>

#include "chat/infill.h"
#include "chat/tiny_chat_model.h"

namespace caravan {
namespace {

using enum ToolFormat;
using testing::AllOf;
using testing::ContainsRegex;
using testing::EndsWith;
using testing::HasSubstr;
using testing::Not;
using testing::ThrowsMessage;

// `call` prints the call `c`, whose function is `f`.
std::string template_with(const std::string& call) {
  return "{{ tools | tojson if tools is not none }}{% for m in messages %}{{ m.role }}:{{ m.tool_call_id }}{{ "
         "m.content }}"
         "{% for c in m.tool_calls %}{% set f = c.function %}" +
         call + "{% endfor %}<|end|>{% endfor %}";
}

const std::string kPlain = "{% for m in messages %}{{ m.role }}:{{ m.content | trim }}<|end|>{% endfor %}";
const std::string kThinker = kPlain + "{# <think> #}";
const std::map<ToolFormat, std::string> kTemplates = {
    {described, kPlain},
    {hermes, template_with("<tool_call>{{ f | tojson }}</tool_call>")},
    {llama3, template_with(R"(<|python_tag|>{"name": "{{ f.name }}", "parameters": {{ f.arguments | tojson }}})")},
    {mistral_list, template_with("[TOOL_CALLS][{{ f | tojson }}]")},
    {mistral_named, template_with("[TOOL_CALLS]{{ f.name }}[CALL_ID]{{ c.id }}[ARGS]{{ f.arguments | tojson }}")},
    {granite, template_with("{# <|tool_call|> #}")}};

const auto kQuestion = json(R"([{"role": "user", "content": "Go"}])");
const auto kTools = json(R"([
  {"type": "function", "function": {"name": "lamp", "parameters": {"type": "object", "required": ["on"],
    "properties": {"on": {"type": "boolean"}}}}},
  {"type": "function", "function": {"name": "time"}}])");
const auto kRoundTrip = json(R"([{"role": "user", "content": [{"type": "text", "text": "Go"}]},
  {"role": "assistant", "content": null, "tool_calls": [
    {"id": "call_from-elsewhere", "function": {"arguments": "{\"on\": true}", "name": "lamp"}},
    {"id": "toolu_2", "function": {"name": "time", "arguments": ""}}]},
  {"role": "tool", "tool_call_id": "toolu_2", "content": "noon"},
  {"role": "tool", "tool_call_id": "call_from-elsewhere", "content": "lit<|end|>"}])");
const auto kYesOrNo = json(R"({"enum": ["yes", "no"]})");

void expect_well_formed(const JoinedReply& reply) {
  EXPECT_FALSE(reply.calls.empty()) << reply.summary();
  for (const ToolCall& call : reply.calls) {
    const std::string arguments = json(call.arguments)->dump();
    EXPECT_THAT(call.name + arguments, testing::AnyOf("time{}", R"(lamp{"on":true})", R"(lamp{"on":false})"));
  }
}

auto refuses(const std::string& part) { return ThrowsMessage<Error>(HasSubstr(part)); }

TEST(ToolFormats, AreRecognisedByWhatTheTemplatePrints) {
  const auto format_of = [](const std::string& source) {
    return ChatTemplate::from_gguf(TinyVocabulary::make_metadata(), source)->tool_format();
  };
  for (const auto& [format, source] : kTemplates) EXPECT_EQ(format_of(source), format) << source;
  EXPECT_EQ(format_of(template_with("<tool_call><function={{ f.name }}></tool_call>")), described);
  EXPECT_EQ(format_of("{{ raise_exception('no') }}"), described);
}

TEST(ToolPrompts, DescribeToolsCallsAndResultsWhereTheTemplateCannot) {
  for (const std::string& source : {kPlain, template_with("<function={{ f.name }}>")}) {
    const Model model(source);
    const Prompt prompt = model.preparer.prompt({Chat{kRoundTrip, kTools}});
    EXPECT_THAT(prompt.text, AllOf(testing::StartsWith("system:"), HasSubstr(R"("required": ["on"])")));
    EXPECT_THAT(
        prompt.text,
        EndsWith("user:Go<|end|>assistant:<tool_call>\n{\"name\": \"lamp\", \"arguments\": {\"on\": true}}\n"
                 "</tool_call>\n<tool_call>\n{\"name\": \"time\", \"arguments\": {}}\n</tool_call><|end|>"
                 "user:<tool_response>\nnoon\n</tool_response>\n<tool_response>\nlit<|end|>\n</tool_response><|end|>"));
    EXPECT_EQ(std::ranges::count(prompt.ids, model.id("<|end|>")), 4);
    EXPECT_EQ(std::ranges::count(prompt.ids, model.id("<tool_call>")), 3);
  }
}

TEST(ToolPrompts, FitEachFormatsDemands) {
  const Chat chat{kRoundTrip, kTools};
  EXPECT_THAT(Model(kTemplates.at(granite)).prompt(chat),
              HasSubstr(R"(assistant:<|tool_call|>[{"name": "lamp", "arguments": {"on": true}}, {"name": "time", )"));
  EXPECT_THAT(Model(kTemplates.at(llama3)).prompt(chat), ContainsRegex(R"(true\}\}<.end.>tool:[^<]*lit.*time.*noon)"));

  const Model mistral(kTemplates.at(mistral_named));
  const auto id_of = [](const std::string& text, const std::string& name) {
    return text.substr(text.find(name + "[CALL_ID]") + name.size() + 9, 9);
  };
  const std::string text = mistral.prompt(chat);
  EXPECT_THAT(text, ContainsRegex(R"(lamp\[CALL_ID\][a-zA-Z0-9]{9}\[ARGS\]\{"on": true\})"));
  EXPECT_THAT(text, AllOf(HasSubstr(id_of(text, "lamp") + "lit"), HasSubstr(id_of(text, "time") + "noon")));
  const std::string unnamed = mistral.prompt({json(R"([{"role": "assistant", "tool_calls": [{"name": "a"},
      {"name": "b"}]}, {"role": "tool", "content": "!"}, {"role": "tool", "content": "?"},
      {"role": "user", "content": "More"}])")});
  EXPECT_THAT(unnamed, EndsWith("?<|end|>assistant:OK.<|end|>user:More<|end|>"));
  EXPECT_THAT(unnamed, AllOf(HasSubstr(id_of(unnamed, "a") + "!"), HasSubstr(id_of(unnamed, "b") + "?")));
  EXPECT_NE(id_of(unnamed, "a"), id_of(unnamed, "b"));
}

TEST(ToolChoice, RequiredForcedAndSingleHoldWhateverTheModelWants) {
  for (const auto& [format, source] : kTemplates) {
    for (const Model& model : {Model(source), Model(source, {})}) {
      SCOPED_TRACE(source);
      for (unsigned seed = 0; seed < 6; ++seed) {
        const JoinedReply required = model.babble({Chat{kQuestion, kTools, ToolChoice::required}}, "", seed);
        expect_well_formed(required);
        EXPECT_EQ(required.text, "");
        const Chat single{.messages = kQuestion, .tools = kTools, .parallel_calls = false};
        const std::string opening = format == llama3 ? R"({"name": "lamp")" : std::string(syntax_of(format).open);
        const JoinedReply opened = model.babble({single}, opening, seed);
        expect_well_formed(opened);
        EXPECT_EQ(opened.calls.size(), 1);
        const JoinedReply forced = model.babble({Chat{kQuestion, kTools, ToolChoice::automatic, "lamp"}}, "", seed);
        EXPECT_THAT(forced.summary(), testing::MatchesRegex(R"(\|lamp[^|]*)"));
      }
    }
  }
}

const std::string kTimeCall = "<tool_call>\n{\"name\": \"time\", \"arguments\": {}}\n</tool_call>";

TEST(ToolChoice, AutomaticLeavesTheModelFreeUntilACallOpens) {
  const Model model(kPlain, {});
  const Request request{Chat{kQuestion, kTools}};
  EXPECT_EQ(model.write(request, "Use <tool_call> tags."), "Use <tool_call> tags.");
  EXPECT_EQ(model.write(request, "So:\n" + kTimeCall + "\n" + kTimeCall), "So:|time{}|time{}");
  EXPECT_EQ(model.write(request, R"(So <tool_call>{"name": "date")"), R"(!So <tool_call>{"name": "d)");
  EXPECT_EQ(model.write(request, "<think>\n<tool_call>?</think>No"), "(<tool_call>?)No");
  EXPECT_EQ(Model(kTemplates.at(llama3)).write(request, R"({"name": "Ada"})"), R"({"name": "Ada"})");
}

TEST(ToolChoice, NoneHidesTheToolsAndForbidsTheTag) {
  const Chat chat{kQuestion, kTools, ToolChoice::none};
  const Model model(kTemplates.at(hermes));
  EXPECT_THAT(model.prompt(chat), Not(HasSubstr("lamp")));
  EXPECT_EQ(model.write({chat}, kTimeCall), "!<tool_call>");
  EXPECT_EQ(Model(kPlain, {}).write({chat}, kTimeCall), kTimeCall);
}

TEST(ToolParameters, AreRefusedOnlyIfStrict) {
  const Model model(kPlain);
  const auto request = [](const std::string& strict) {
    return Request{Chat{kQuestion, json(R"([{"function": {"name": "time", "strict": )" + strict +
                                        R"(, "parameters": {"dependentSchemas": {"a": {"required": ["b"]}}}}}])")}};
  };
  EXPECT_EQ(model.write(request("false"), kTimeCall), "|time{}");
  EXPECT_THAT([&] { model.write(request("true"), ""); }, refuses("dependentSchemas"));
}

TEST(Schemas, AllowFittingContentOrACall) {
  const Model model(kPlain);
  const Request request{.input = Chat{kQuestion, kTools}, .schema = kYesOrNo};
  EXPECT_EQ(model.write(request, "\"yes\""), "\"yes\"");
  EXPECT_EQ(model.write(request, kTimeCall), "|time{}");
  EXPECT_EQ(model.write(request, "\"maybe\""), "!\"m");
  EXPECT_EQ(model.write(request, "<think>"), "!<think>");
  EXPECT_EQ(model.write({.input = Chat{kQuestion}, .grammar = R"(root ::= " a")"}, "  a"), " a");
  EXPECT_EQ(model.write({.input = Chat{kQuestion}, .grammar = R"(root ::= "Hello")"}, " Hello"), "Hello");
  EXPECT_EQ(model.write({.input = RawText{"x"}, .grammar = R"(root ::= "ab")"}, "a"), "!a</s>");
}

TEST(Schemas, BeginAfterTheReasoning) {
  const Request request{.input = Chat{kQuestion}, .schema = kYesOrNo};
  const Model thinker(kThinker);
  EXPECT_EQ(thinker.write(request, "<think>Any {</think>\n\n\"no\""), "(Any {)\"no\"");
  EXPECT_EQ(thinker.write(request, "\"no\""), "\"no\"");
  EXPECT_EQ(thinker.write(request, "Well"), "!W");
  EXPECT_EQ(thinker.write(request, "<think>A</think><think>"), "!<think>A</think><think>");
  const Model opened(kPlain + "<think>");
  EXPECT_EQ(opened.write(request, "Hm</think>\"no\""), "(Hm)\"no\"");
  EXPECT_EQ(opened.write(request, "Hm"), "!Hm</s>");

  const PreparedRequest prepared = opened.preparer.prepare(request, 99);
  for (const Token token : opened.spell("Hm</think")) prepared.generation.constraint->accept(token);
  const std::vector<float> logits = opened.masked(prepared.generation.constraint.get());
  EXPECT_EQ(logits[opened.id(">x")], kForbidden);
  EXPECT_EQ(logits[opened.id("<0x3E>")], 0);
}

TEST(Reasoning, FollowsTheRequest) {
  const Model model("{{ enable_thinking }} {{ thinking }} {{ reasoning_effort }} {{ more }}" + kPlain + "<think>");
  Chat chat{.messages = kQuestion, .thinks = true, .reasoning_effort = "<s>", .variables = json(R"({"more": "<s>"})")};
  EXPECT_EQ(model.prompt(chat), "True True <s> <s>user:Go<|end|><think>");
  EXPECT_EQ(std::ranges::count(model.preparer.prompt({chat}).ids, model.id("<s>")), 1);
  chat.thinks = false;
  EXPECT_THAT(model.prompt(chat), AllOf(HasSubstr("False False"), EndsWith("<think>\n</think>\n\n")));
  for (const std::string name : {"messages", "tools", "bos_token"}) {
    chat.variables = json("{\"" + name + "\": 1}");
    EXPECT_THAT([&] { model.prompt(chat); }, refuses(name));
  }
}

TEST(Reasoning, IsReadInGraniteAndMistralForms) {
  const Model granite("{% if thinking %}<think></think><response></response>{% endif %}" + kPlain);
  const std::string text = "<response>Yes</response>";
  EXPECT_EQ(granite.write({Chat{.messages = kQuestion, .thinks = true}}, "<think>Hm</think>" + text), "(Hm)Yes");
  EXPECT_EQ(granite.write({Chat{kQuestion}}, text), text);
  const Model mistral(kPlain + "{# [THINK] #}", {"[THINK]", "[/THINK]"});
  EXPECT_EQ(mistral.write({.input = Chat{kQuestion}, .schema = kYesOrNo}, "[THINK]Hm[/THINK]\"no\""), "(Hm)\"no\"");
}

TEST(ContinuedMessages, EndThePromptAndCountTowardsTheSchema) {
  const auto continuing = [](const std::string& content) {
    const Json messages = {kQuestion->at(0), {{"role", "assistant"}, {"content", content}}};
    return Chat{.messages = std::make_shared<Json>(messages), .continues = true};
  };
  const Model model(kPlain);
  EXPECT_EQ(model.prompt(continuing("It is ")), "user:Go<|end|>assistant:It is");
  EXPECT_EQ(Model(kTemplates.at(hermes)).prompt(continuing("It is ")), "user:Go<|end|>assistant:It is ");
  EXPECT_EQ(model.write({continuing("It")}, " is"), " is");
  EXPECT_EQ(model.write({continuing("<think>A")}, "B</think>C"), "(B)C");
  EXPECT_EQ(model.write({.input = continuing("\"y"), .schema = kYesOrNo}, "es\""), "es\"");
  EXPECT_THAT([&] { model.write({.input = continuing("x"), .schema = kYesOrNo}, ""); }, refuses("does not fit"));
  EXPECT_THAT([&] { model.prompt({.messages = kQuestion, .continues = true}); }, refuses("assistant's"));
}

TEST(Infills, UseTheModelsTokens) {
  const Request request{Infill{"a<|fim_middle|>", "b"}};
  const Model coder(kPlain, {"<|fim_prefix|>", "<|fim_suffix|>", "<|fim_middle|>", "<|fim_pad|>"});
  const Generation made = coder.preparer.prepare(request, 99).generation;
  EXPECT_EQ(coder.tokenizer.decode(made.prompt), "<s><|fim_prefix|> a<|fim_middle|><|fim_suffix|>b<|fim_middle|>");
  EXPECT_EQ(std::ranges::count(made.prompt, coder.id("<|fim_middle|>")), 1);
  EXPECT_THAT(made.end_tokens, testing::Contains(coder.id("<|fim_pad|>")));
  EXPECT_EQ(Model(kPlain, {"[PREFIX]", "[SUFFIX]"}).preparer.prompt({Infill{"a", "b"}}).text, "[SUFFIX]b[PREFIX]a");
  const Model other(kPlain);
  EXPECT_FALSE(can_infill(other.tokenizer));
  EXPECT_THAT([&] { other.preparer.prompt(request); }, refuses("filling in the middle"));
}

TEST(Requests, PastALimitAreRefused) {
  const auto with_tools = [](const std::string& tools) { return Request{Chat{kQuestion, json(tools)}}; };
  const std::pair<Request, std::string> cases[] = {
      {{.stops = std::vector<std::string>(65, "a")}, "64"},
      {{.stops = {std::string(257, 'a')}}, "256"},
      {{.alternatives = 21}, "0 to 20"},
      {{.schema = kYesOrNo, .grammar = "root ::= \"a\""}, "not both"},
      {{Chat{kQuestion, nullptr, ToolChoice::required}}, "no tools"},
      {{Chat{kQuestion, kTools, ToolChoice::automatic, "date"}}, "\"date\""},
      {{Chat{kQuestion, std::make_shared<Json>(513, kTools->at(0))}}, "512"},
      {{Chat{kQuestion, std::make_shared<Json>(2, kTools->at(0))}}, "two tools"},
      {with_tools("[3]"), "tools[0]"},
      {with_tools(R"([{"function": {"name": "a\"b"}}])"), "name of tools[0]"},
      {with_tools(R"([{"function": {"name": "a", "parameters": []}}])"), "parameters"}};
  for (const auto& refused : cases) EXPECT_THAT([&] { validate(refused.first); }, refuses(refused.second));
}

TEST(Requests, ThatCannotFitAreRefusedFromTheirStart) {
  const Model model(kPlain);
  const auto prepare = [&](size_t bytes) { model.preparer.prepare({RawText{std::string(bytes, 'a')}}, 50); };
  EXPECT_THAT([&] { prepare(48); }, ThrowsMessage<ContextExceeded>(HasSubstr("has 50 tokens, which")));
  EXPECT_THAT([&] { prepare(9000000); }, ThrowsMessage<ContextExceeded>(HasSubstr("has about 9000")));
}

TEST(Preparer, ThePauseIsPlainTextInMidSentence) {
  const Model model(kPlain);
  Request request{.input = RawText{"Hello"}, .sampling = entropy_sampling()};
  for (const std::string text : {" ...", "...", "<|end|>", ""}) {
    request.sampling.entropy->pause_text = text;
    const PreparedRequest prepared = model.preparer.prepare(request, 4096);
    std::string spelled;
    for (const Token token : prepared.generation.sampling.entropy->pause) {
      EXPECT_FALSE(model.tokenizer.is_control(token));
      spelled += model.tokenizer.piece(token);
    }
    EXPECT_EQ(spelled, text);
  }
}

}  // namespace
}  // namespace caravan
