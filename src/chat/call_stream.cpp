#include "chat/call_stream.h"

#include <algorithm>
#include <random>

#include "chat/text_streams.h"
#include "chat/tools.h"

namespace caravan {
namespace {

constexpr size_t kMaxOpeningBytes = 2 * kMaxToolNameBytes;

bool is_space(char byte) { return kWhiteSpace.find(byte) != std::string_view::npos; }

}  // namespace

std::string make_call_id(const CallSyntax& syntax) {
  std::random_device source;
  std::seed_seq seeds{source(), source(), source(), source()};
  std::mt19937 random(seeds);
  std::string id = syntax.is_mistral ? "" : "call_";
  for (int left = syntax.is_mistral ? 9 : 20; left > 0; --left) id += kIdCharacters[random() % kIdCharacters.size()];
  return id;
}

ValueScanner::Step ValueScanner::push(char byte) {
  if (quoted_) {
    if (std::exchange(escaped_, false)) return Step::inside;
    escaped_ = byte == '\\';
    quoted_ = byte != '"';
    return quoted_ || depth_ > 0 ? Step::inside : Step::last_byte;
  }
  const bool closes = byte == '}' || byte == ']';
  // A closing tag ends a value whose brackets do not match.
  if (byte == '<' || (depth_ == 0 && (closes || byte == ',' || is_space(byte)))) return Step::past_end;
  quoted_ = byte == '"';
  if (byte == '{' || byte == '[') ++depth_;
  return closes && --depth_ == 0 ? Step::last_byte : Step::inside;
}

std::vector<CallStream::Piece> CallStream::push(std::string_view text, bool last) {
  for (const char byte : text) take(byte);
  if (last) {
    if (state_ == State::tag && follows_call_ && rules_.syntax.close.starts_with(held_)) held_.clear();
    give_up();
    if (!follows_call_ && !space_.empty()) add_content(std::exchange(space_, {}));
  }
  return std::exchange(pieces_, {});
}

bool CallStream::is_tag(std::string_view text) const {
  const CallSyntax& syntax = rules_.syntax;
  return text == syntax.open || text == syntax.other_open || text == syntax.close ||
         (syntax.notation == Notation::gemma && text == kGemmaQuote) ||
         (syntax.is_mistral && (text == kArgumentsTag || text == kCallIdTag));
}

std::optional<std::string_view> CallStream::opening(bool is_deliberate) const {
  if (state_ == State::content || state_ == State::tag || body_.size() >= kMaxOpeningBytes) return std::nullopt;
  const bool is_sure = is_tagged_ ? is_deliberate || starts_line_ || state_ != State::after_tag : !name_.empty();
  return is_sure ? std::optional<std::string_view>(body_) : std::nullopt;
}

void CallStream::take(char byte) {
  if (state_ != State::content) {
    if (state_ != State::tag && body_.size() < kMaxOpeningBytes) body_ += byte;
    held_ += byte;
    if (advance(byte)) {
      if (is_announced_) held_.clear();
      return;
    }
    held_.pop_back();
    give_up();
  }
  read_content(byte);
}

void CallStream::read_content(char byte) {
  const CallSyntax& syntax = rules_.syntax;
  if (is_space(byte) || (follows_call_ && syntax.may_be_bare && (byte == ';' || byte == ','))) {
    // Between calls, the space before the first is enough to part the content on both sides.
    if (!follows_call_ || space_.empty()) space_ += byte;
    return;
  }
  const bool is_bare = syntax.may_be_bare && (!has_content_ || follows_call_) && byte == (syntax.is_list ? '[' : '{');
  if (!is_bare && (byte != syntax.open.front() || !may_open())) return add_content({&byte, 1});
  starts_line_ = !has_content_ || follows_call_ || space_.ends_with('\n');
  is_tagged_ = !is_bare;
  in_list_ = false;
  name_.clear();
  body_.clear();
  state_ = is_bare ? State::after_tag : State::tag;
  if (is_bare) body_ = byte;
  held_ = byte;
  if (is_bare) advance(byte);
}

bool CallStream::advance(char byte) {
  const auto go = [&](State next) {
    state_ = next;
    return true;
  };
  switch (state_) {
    case State::content: return false;
    case State::tag: return read_tag();
    case State::bare_name: return read_bare_name();
    case State::key: return read_key(byte);
    case State::value: return read_value(byte);
    case State::arguments: return read_arguments(byte);
    case State::head: return read_head(byte);
    case State::other_arguments: return read_other_arguments(byte);
    case State::after_tag:
      if (is_space(byte)) return true;
      head_.clear();
      if (rules_.syntax.before_name.starts_with(byte)) return go(State::head) && read_head(byte);
      in_list_ = byte == '[';
      if (in_list_) return go(State::before_call);
      if (byte == '{' || !rules_.syntax.is_mistral) return start_call(byte);
      return go(State::bare_name) && read_bare_name();
    case State::before_call: return is_space(byte) || start_call(byte);
    case State::before_key: key_.clear(); return is_space(byte) || (byte == '"' && go(State::key));
    case State::before_colon: return is_space(byte) || (byte == ':' && go(State::before_value));
    case State::before_value: return is_space(byte) || start_value(byte);
    case State::after_value:
      return is_space(byte) || (byte == ',' && go(State::before_key)) || (byte == '}' && end_call());
    case State::after_call:
      if (!is_space(byte) && byte != ',' && byte != ']') return false;
      held_.clear();
      return is_space(byte) || go(byte == ',' ? State::before_call : State::content);
  }
  return false;
}

bool CallStream::read_tag() {
  const CallSyntax& syntax = rules_.syntax;
  const std::string_view close = follows_call_ ? syntax.close : "";
  // Qwen3-Coder often leaves out the outer tag.
  const std::string_view inner = syntax.notation == Notation::xml && starts_line_ ? syntax.before_name : "";
  if (held_ == inner) {
    is_tagged_ = false;
    body_ = head_ = held_;
    state_ = State::head;
  } else if (held_ == syntax.open || held_ == syntax.other_open) {
    state_ = State::after_tag;
  } else if (held_ == close) {
    held_.clear();
    state_ = State::content;
  }
  return syntax.open.starts_with(held_) || syntax.other_open.starts_with(held_) || close.starts_with(held_) ||
         inner.starts_with(held_);
}

bool CallStream::read_bare_name() {
  const std::string_view text = body_;
  const size_t tag = text.find('[');
  const std::string_view name = trimmed(text.substr(0, tag));
  if (tag == std::string_view::npos) {
    return text.size() < kMaxOpeningBytes &&
           std::ranges::any_of(rules_.names, [&](const std::string& offered) { return offered.starts_with(name); });
  }
  if (!is_offered(name)) return false;
  std::string_view rest = text.substr(tag);
  if (rest.starts_with(kCallIdTag)) {
    rest.remove_prefix(std::min(rest.find_first_not_of(kIdCharacters, kCallIdTag.size()), rest.size()));
  } else if (kCallIdTag.starts_with(rest)) {
    return true;
  }
  if (rest == kArgumentsTag) {
    name_ = name;
    key_.clear();
    state_ = State::before_value;
  }
  return text.size() < kMaxOpeningBytes && kArgumentsTag.starts_with(rest);
}

bool CallStream::read_head(char byte) {
  const CallSyntax& syntax = rules_.syntax;
  head_ += byte;
  bool may_fit = false;
  for (size_t i = 0; i < rules_.names.size(); ++i) {
    const std::string whole = (std::string(syntax.before_name) + rules_.names[i]).append(syntax.after_name);
    may_fit = may_fit || whole.starts_with(head_);
    if (whole != head_) continue;
    if (syntax.notation == Notation::xml) {
      reader_ = XmlArguments(rules_.types.at(i));
    } else {
      reader_ = GemmaArguments();
    }
    name_ = rules_.names[i];
    announce();
    add_arguments("{");
    state_ = State::other_arguments;
    break;
  }
  return may_fit;
}

bool CallStream::read_other_arguments(char byte) {
  std::string json;
  const ArgumentStep step = std::visit([&](auto& reader) { return reader.push(byte, json); }, reader_);
  if (!json.empty()) add_arguments(json);
  return step == ArgumentStep::inside || (step == ArgumentStep::last_byte && end_call());
}

bool CallStream::start_call(char byte) {
  if (byte != '{') return false;
  name_.clear();
  early_arguments_.reset();
  state_ = State::before_key;
  return true;
}

// Only the keys that calls have, so that other JSON is soon let through. That makes an empty key the mark of a call
// whose name came outside the JSON.
bool CallStream::read_key(char byte) {
  constexpr std::string_view kKeys[] = {"name", "arguments", "parameters", "type", "id"};
  if (byte == '"') {
    state_ = State::before_colon;
    return std::ranges::count(kKeys, key_) > 0;
  }
  key_ += byte;
  return std::ranges::any_of(kKeys, [&](std::string_view key) { return key.starts_with(key_); });
}

bool CallStream::start_value(char byte) {
  scanner_ = {};
  value_.clear();
  if ((key_.empty() || is_arguments_key()) && byte == '{' && !name_.empty() && !is_announced_) {
    announce();
    state_ = State::arguments;
    return read_arguments(byte);
  }
  state_ = State::value;
  return !key_.empty() && read_value(byte);
}

bool CallStream::read_value(char byte) {
  const ValueScanner::Step step = scanner_.push(byte);
  if (step != ValueScanner::Step::past_end) value_ += byte;
  if (step == ValueScanner::Step::inside) return true;
  state_ = State::after_value;
  if (!is_announced_ && key_ == "name") {
    const std::string name = value_.starts_with('"') ? value_.substr(1, value_.size() - 2) : "";
    if (!is_offered(name)) return false;
    name_ = name;
  } else if (!is_announced_ && is_arguments_key()) {
    early_arguments_ = arguments_in(value_);
    if (!early_arguments_) return false;
  }
  return step == ValueScanner::Step::last_byte || advance(byte);
}

bool CallStream::read_arguments(char byte) {
  const ValueScanner::Step step = scanner_.push(byte);
  if (step == ValueScanner::Step::past_end) return false;
  add_arguments({&byte, 1});
  if (step == ValueScanner::Step::inside) return true;
  state_ = State::after_value;
  return !key_.empty() || end_call();
}

bool CallStream::end_call() {
  if (!is_announced_) {
    if (name_.empty() || (!early_arguments_ && !is_tagged_)) return false;
    announce();
    add_arguments(early_arguments_.value_or("{}"));
  }
  ++whole_calls_;
  is_announced_ = false;
  held_.clear();
  state_ = in_list_ ? State::after_call : State::content;
  return true;
}

bool CallStream::is_offered(std::string_view name) const { return std::ranges::count(rules_.names, name) > 0; }

void CallStream::announce() {
  is_announced_ = follows_call_ = true;
  pieces_.emplace_back(CallDelta{calls_++, {.id = make_call_id(rules_.syntax), .name = name_}});
}

void CallStream::add_arguments(std::string_view text) {
  if (pieces_.empty() || !std::holds_alternative<CallDelta>(pieces_.back()))
    pieces_.emplace_back(CallDelta{calls_ - 1});
  std::get<CallDelta>(pieces_.back()).piece.arguments += text;
}

void CallStream::add_content(std::string_view text) {
  if (pieces_.empty() || !std::holds_alternative<std::string>(pieces_.back())) pieces_.emplace_back(std::string());
  auto& content = std::get<std::string>(pieces_.back());
  if (has_content_ || !follows_call_) content += space_;
  content += text;
  space_.clear();
  has_content_ = true;
  follows_call_ = false;
}

void CallStream::give_up() {
  if (!held_.empty()) add_content(std::exchange(held_, {}));
  is_announced_ = false;
  state_ = State::content;
}

}  // namespace caravan
