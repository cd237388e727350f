#include "runtime/planned_weights.h"

#include "base/error.h"
#include "base/home.h"
#include "base/log.h"
#include "base/size.h"
#include "formats/gguf_writer.h"
#include "hub/progress.h"
#include "model/converted.h"
#include "model/tensor_totals.h"

namespace caravan {
namespace {

// A copy only saves time, which is no reason to fill the disk.
constexpr uint64_t kSpareDiskBytes = uint64_t{512} << 20;

// Null unless it holds just these tensors.
std::unique_ptr<TensorSource> open_copy(const Path& path, const TensorTable& wanted) {
  const auto same = [](const auto& left, const auto& right) {
    return left.first == right.first && left.second.type == right.second.type &&
           left.second.shape == right.second.shape;
  };
  try {
    std::unique_ptr<TensorSource> copy = open_gguf(path).source;
    return std::ranges::equal(copy->tensors(), wanted, same) ? std::move(copy) : nullptr;
  } catch (const Error&) {
    return nullptr;
  }
}

// The weights alone: the spec, the tokenizer and the template always come from the source.
void write_copy(ModelFiles& files, const Plan& plan, const Path& path) {
  const uint64_t bytes = stored_bytes(plan.tensors);
  if (!has_room_for_copy(plan)) {
    fail("it takes {}, and the disk of {} has {} free", format_size(bytes), caravan_home().string(),
         format_size(free_space_at(path).value_or(0)));
  }
  log_info("Quantizing to {} once; the copy ({}) is kept in {}.", name_of(*plan.mix), format_size(bytes),
           caravan_home().string());
  // Opened again, so that what is read is no older than the shelf's record of it.
  const std::unique_ptr<TensorSource> weights = converted(files.open().second, plan.tensors);
  Metadata keys;
  keys.values["general.file_type"] = int64_t{file_type_of(*plan.mix)};
  Progress progress(bytes);
  uint64_t done = 0;
  write_gguf(path, keys, *weights, plan.threads, [&](uint64_t more) { progress.received(more, done += more); });
}

std::unique_ptr<TensorSource> make_copy(ModelFiles& files, const CopyShelf& shelf, const Plan& plan) {
  const auto is_sound = [&](const Path& path) { return open_copy(path, plan.tensors) != nullptr; };
  const auto write = [&](const Path& path) { write_copy(files, plan, path); };
  const Path path = shelf.make(std::string(name_of(*plan.mix)), is_sound, write);
  std::unique_ptr<TensorSource> copy = open_copy(path, plan.tensors);
  if (!copy) fail("{} cannot be read back", path.string());
  return copy;
}

}  // namespace

std::optional<CopyShelf> shelf_for(const ModelFiles& files, const ModelFacts& model) {
  if (files.missing_bytes() > 0 || !model.can_be_quantized()) return std::nullopt;
  return CopyShelf(files.name(), files.path(), files.weight_files());
}

std::set<Mix> kept_mixes(const std::optional<CopyShelf>& shelf) {
  std::set<Mix> kept;
  for (const Mix mix : kLoadMixes) {
    if (shelf && shelf->find(std::string(name_of(mix)))) kept.insert(mix);
  }
  return kept;
}

std::unique_ptr<TensorSource> planned_weights(ModelFiles& files, std::unique_ptr<TensorSource> source,
                                              const std::optional<CopyShelf>& shelf, const Plan& plan, bool may_write) {
  if (!plan.mix) return source;
  if (const std::optional<Path> path = shelf->find(std::string(name_of(*plan.mix)))) {
    if (std::unique_ptr<TensorSource> copy = open_copy(*path, plan.tensors)) return copy;
  }
  try {
    if (may_write) return make_copy(files, *shelf, plan);
    if (!plan.on_disk.empty()) fail("the kept one is damaged, and only --quantize auto makes another");
  } catch (const Error& error) {
    if (!plan.on_disk.empty()) fail("--from-disk needs a quantized copy to read from: {}.", error.what());
    log_info("No copy is kept: {}. Quantizing in memory instead; CARAVAN_HOME chooses another folder.", error.what());
  }
  return converted(std::move(source), plan.tensors);
}

bool has_room_for_copy(const Plan& plan) {
  return free_space_at(caravan_home()).value_or(UINT64_MAX) >= stored_bytes(plan.tensors) + kSpareDiskBytes;
}

}  // namespace caravan
