#include "runtime/draft_model.h"

#include "base/encoding.h"
#include "base/error.h"
#include "base/log.h"
#include "runtime/plan.h"

namespace caravan {
namespace {

// Past this, the small model's own attention is slow, and its cache large.
constexpr int kLongestContext = 8192;

// Control tokens differ within a family, and a wrong guess at one costs nothing.
void check_same_tokens(const std::string& name, const Tokenizer& draft, const Tokenizer& tokens) {
  for (Token id = 0; id < std::min(draft.size(), tokens.size()); ++id) {
    if (draft.piece(id) == tokens.piece(id) || draft.is_control(id) || tokens.is_control(id)) continue;
    fail(
        "{} cannot draft for this model: token {} is \"{}\" in it and \"{}\" in the model. Choose a smaller model of "
        "the same family.",
        name, id, printable(draft.piece(id)), printable(tokens.piece(id)));
  }
}

}  // namespace

std::unique_ptr<LoadedModel> load_draft_model(const LoadOptions& options, const Tokenizer& tokens,
                                              DeviceChoice devices) {
  check_same_tokens(options.draft, load_tokenizer(options.draft), tokens);
  log_info("Loading {} to draft with.", options.draft);
  const LoadOptions own{.quantize = options.quantize,
                        .device = options.device,
                        .kv = options.kv,
                        .gpu_layers = options.gpu_layers,
                        .threads = options.threads,
                        .max_memory = memory_budget(probe_machine(), options) / 2,
                        .batch = 64,
                        .sequences = options.sequences,
                        .expected_tokens = std::min(options.context.value_or(kLongestContext), kLongestContext),
                        .concurrent = options.readout_rows()};
  if (devices.gpu) devices.gpu->free_bytes -= gpu_budget(*devices.gpu) / 2;
  try {
    return std::make_unique<LoadedModel>(options.draft, own, nullptr, &devices);
  } catch (const Error& error) {
    fail("The draft model, which may take half of the memory budget, cannot be loaded. {}", error.what());
  }
}

}  // namespace caravan
