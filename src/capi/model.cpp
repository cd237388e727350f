#include "capi/model.h"

#include <algorithm>

#include "base/interruption.h"
#include "base/machine.h"
#include "base/thread.h"
#include "chat/dialects/job.h"
#include "chat/dialects/limits.h"
#include "model/pooling.h"

namespace caravan::capi {
namespace {

using dialects::JsonText;
using dialects::object;

constexpr double kSliceSeconds = 0.05;

// A flag that did nothing today could not be given a meaning later.
void check_flags(int flags, int known) {
  if ((flags & ~known) != 0) fail("this call does not take the flags {}", flags & ~known);
}

// How many texts one job takes: its limits count tokens, of which there is at most about one a byte.
size_t texts_in_round(std::span<const std::string_view> texts) {
  size_t count = 0;
  for (size_t bytes = 0; count < std::min(texts.size(), dialects::kMostEmbeddings); ++count) {
    bytes += texts[count].size();
    if (count > 0 && bytes > dialects::kMostBatchTokens / 2) break;
  }
  return count;
}

}  // namespace

std::shared_ptr<Model> Model::load(HostOptions options, const GoOn& go_on) {
  const Interruptible interruptible(go_on);
  const auto close = [](Model* model) {
    if (model->is_forked()) return;  // joining the parent's threads would never end
    delete model;
    release_freed_memory();
  };
  try {
    go_on();
    std::shared_ptr<Model> model(new Model(std::move(options)), close);
    go_on();
    return model;
  } catch (const Cancelled&) {
    release_freed_memory();
    throw;
  } catch (const std::exception& error) {
    release_freed_memory();
    throw LoadFailure(error.what());
  }
}

Model::Model(HostOptions options) : process_(process_id()), host_(std::move(options)) {}

bool Model::is_forked() const { return process_id() != process_; }

void Model::check_process() const {
  if (is_forked()) throw ModelFailure("the model was loaded before this process was forked; load it here instead");
}

Ticket Model::enter(const GoOn& go_on) {
  check_process();
  return host_.enter({}, go_on);
}

std::string Model::describe() {
  const Ticket ticket = enter();
  const HostStatus status = host_.status();
  const ModelStatus& model = status.models.at(0);
  const ModelSpec& spec = ticket.spec();
  const SpecialTokens& special = ticket.preparer().tokenizer().special();
  const std::optional<ChatTemplate>& chat_template = ticket.preparer().chat_template();
  JsonText devices = dialects::array();
  for (const DeviceUse& use : model.devices) {
    devices.push(object({{"name", use.name}, {"address", use.address}, {"device", use.device}, {"share", use.share}}));
  }
  return object({{"name", model.name},
                 {"family", spec.family},
                 {"type", model.type},
                 {"device", model.devices.empty() ? status.machine.device : model.devices.front().device},
                 {"device_reason", model.device_reason},
                 {"gpu_layers", model.gpu.layers},
                 {"context", ticket.context()},
                 {"trained_context", spec.trained_context},
                 {"width", spec.width},
                 {"layers", spec.layers.size()},
                 {"vocabulary", spec.vocabulary},
                 {"planned_bytes", model.planned_bytes},
                 {"bos", special.bos},
                 {"eos", special.eos},
                 {"closing_token", special.closing},
                 {"pooling", name_of(spec.pooling)},
                 {"only_embeds", only_embeds(spec)},
                 {"end_tokens", special.end},
                 {"chat_template", chat_template ? JsonText(chat_template->source()) : JsonText()},
                 {"split", model.split},
                 {"devices", devices}})
      .text();
}

std::vector<Token> Model::tokenize(std::string_view text, int flags) {
  check_flags(flags, CARAVAN_ADD_BOS | CARAVAN_SPECIAL);
  const Ticket ticket = enter();
  const Tokenizer& tokenizer = ticket.preparer().tokenizer();
  const MarkedText marked =
      (flags & CARAVAN_SPECIAL) != 0 ? MarkedText{std::string(text)} : as_plain_text(std::string(text));
  return (flags & CARAVAN_ADD_BOS) != 0 ? raw_prompt(tokenizer, marked).ids : tokenizer.encode(marked);
}

std::string Model::detokenize(std::span<const Token> ids, int flags) {
  check_flags(flags, CARAVAN_SPECIAL);
  const Ticket ticket = enter();
  const Tokenizer& tokenizer = ticket.preparer().tokenizer();
  const int size = std::max(tokenizer.size(), ticket.spec().vocabulary);
  std::string bytes;
  for (const Token id : ids) {
    if (id < 0 || id >= size) fail("there is no token {}: this model's ids go from 0 to {}", id, size - 1);
    if ((flags & CARAVAN_SPECIAL) != 0 || !tokenizer.is_control(id)) bytes += tokenizer.piece(id);
  }
  return bytes;
}

std::vector<float> Model::embed(std::span<const std::string_view> texts, bool truncates, const GoOn& go_on) {
  for (const std::string_view text : texts) {
    if (text.size() > dialects::kMostTokenizedBytes)
      fail("a text to embed has {} bytes, and the limit is {}", text.size(), dialects::kMostTokenizedBytes);
  }
  std::vector<float> rows;
  while (!texts.empty()) {
    const size_t count = texts_in_round(texts);
    dialects::Job job{.settings = {.embeds = true}, .truncates = truncates};
    for (const std::string_view text : texts.first(count)) job.inputs.emplace_back(RawText{std::string(text)});
    texts = texts.subspan(count);

    Ticket ticket = enter(go_on);
    const size_t width = ticket.spec().width;
    const size_t start = rows.size();
    rows.resize(start + count * width);
    ticket.start(prepare(job, ticket.preparer(), ticket.context(), [&](const PreparedRequest&) { go_on(); }));
    while (!ticket.is_done()) {
      for (const Event& event : ticket.wait(kSliceSeconds)) {
        if (event.reply) std::ranges::copy(event.reply->embedding, &rows[start + event.sequence * width]);
      }
      go_on();
    }
  }
  return rows;
}

}  // namespace caravan::capi
