#include <nlohmann/json.hpp>

#include "base/encoding.h"
#include "base/log.h"
#include "base/terminal.h"
#include "chat/prompt.h"
#include "cli/commands.h"
#include "cli/json_result.h"
#include "cli/output.h"
#include "runtime/loaded_model.h"

namespace caravan {
namespace {

std::string read_all_input() {
  if (is_terminal(stdin)) log_info("Reading standard input; end it with Ctrl-D.");
  return read_input(kInputLimit);
}

void print_json(std::span<const Token> ids, std::string_view text) {
  JsonResult result;
  result.ids("ids", ids);
  result.text("text", text);
  result.print();
}

void report_tool_format(ToolFormat format) {
  if (format == ToolFormat::described) {
    return log_info("This template has no tool format that Caravan reads, so `serve` describes the tools itself.");
  }
  constexpr std::string_view kNames[] = {"",        "Hermes",   "Llama 3", "Mistral (list)", "Mistral (named)",
                                         "Granite", "Qwen XML", "Gemma 4", "Harmony"};
  log_detail("Tool format: {}", kNames[static_cast<int>(format)]);
}

void render_chat(const CommonArguments& common, const Tokenizer& tokenizer) {
  const auto chat_template = load_chat_template(common.model, common.load.chat_template);
  if (!chat_template) fail("{} has no chat template; give one with --chat-template FILE", common.model);

  const Json input = parse_json(decode_text(read_all_input(), "standard input"), "standard input");
  if (!input.is_object() || !input.contains("messages")) {
    fail(R"(--chat reads a JSON object such as {{"messages": [{{"role": "user", "content": "Hello"}}]}})");
  }
  for (const auto& item : input.items()) {
    if (item.key() != "messages" && item.key() != "tools") {
      log_info("\"{}\" is not used: only \"messages\" and \"tools\" shape the prompt.", printable(item.key()));
    }
  }
  const Prompt prompt = chat_prompt(tokenizer, *chat_template, input["messages"], input.value("tools", Json()));
  if (!input.value("tools", Json()).empty()) report_tool_format(chat_template->tool_format());
  if (common.json) return print_json(prompt.ids, prompt.text);
  write_output(prompt.text);
  if (is_terminal(stdout) && !prompt.text.ends_with('\n')) write_output("\n");
}

}  // namespace

void tokenize_command(const CommonArguments& common, const TokenizeArguments& arguments) {
  const Tokenizer tokenizer = load_tokenizer(common.model);
  if (arguments.chat) return render_chat(common, tokenizer);

  const std::vector<Token> ids = tokenizer.encode({.text = read_all_input()});
  if (common.json) return print_json(ids, tokenizer.decode(ids));
  std::string line;
  for (const Token id : ids) line += (line.empty() ? "" : " ") + std::to_string(id);
  write_output(line + "\n");
}

}  // namespace caravan
