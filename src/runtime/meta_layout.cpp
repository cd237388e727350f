#include <algorithm>

#include "base/error.h"
#include "model/meta_checkpoint.h"
#include "runtime/folder_contents.h"
#include "runtime/folder_layout.h"

namespace caravan {
namespace {

// Meta's downloads of Llama 1 and 2 keep one tokenizer above the folders of all the sizes. On the hub, the folder above
// original/ has a tokenizer that comes with its chat template.
Path text_folder(const Path& folder) {
  const Path whole = (std::filesystem::absolute(folder) / "").lexically_normal().parent_path();
  Path above = whole.parent_path();
  if (whole.filename() == "original" && is_present(above / "tokenizer.json")) return above;
  return !has_tokenizer(folder) && is_present(above / "tokenizer.model") ? above : folder;
}

// params.json beside consolidated.00.pth and any further shards.
class MetaLayout final : public FolderLayout {
 public:
  MetaLayout(const Path& folder, std::optional<Path> checkpoint, bool is_pending)
      : FolderLayout(text_folder(folder)),
        folder_(folder),
        checkpoint_(std::move(checkpoint)),
        is_pending_(is_pending) {}

  Path path() const override { return folder_; }

  std::vector<Path> weight_files() override {
    std::vector<Path> files = shards();
    files.push_back(folder_ / "params.json");
    return files;
  }

 private:
  std::optional<Outline> outline_without_weights() override {
    if (!is_pending_ && (checkpoint_ || !meta_shards(folder_).empty())) return std::nullopt;
    if (!is_pending_) refuse_other_weights(folder_);
    return implied_outline(spec_from_params(params()), WeightType::bf16);
  }

  OpenModel load() override {
    const std::vector<Path> paths = shards();
    MetaCheckpoint checkpoint{params()};
    for (const Path& shard : paths) {
      const auto tensors = std::make_shared<FileTensors>();
      add_pytorch_checkpoint(shard, *tensors);
      checkpoint.shards.push_back(tensors);
    }
    return join_shards(std::move(checkpoint));
  }

  MetaParams params() const {
    if (!is_present(folder_ / "params.json")) {
      fail("{} has no params.json, which gives the sizes of Meta's checkpoints. Download it into the same folder.",
           folder_.string());
    }
    return MetaParams::read(folder_ / "params.json");
  }

  std::vector<Path> shards() const {
    if (checkpoint_) return {*checkpoint_};
    std::vector<Path> found = meta_shards(folder_);
    if (found.empty()) {
      refuse_other_weights(folder_);
      fail("{} holds params.json but no weights. Download consolidated.00.pth into the same folder.", folder_.string());
    }
    if (found.size() == 1 && found.front().filename() == "consolidated.pth") return found;
    std::erase(found, folder_ / "consolidated.pth");
    for (size_t number = 0; number < found.size(); ++number) {
      const Path expected = folder_ / fmt::format("consolidated.{:02}.pth", number);
      if (found[number] != expected)
        fail("The shard {} is missing. Download it into the same folder.", expected.string());
    }
    return found;
  }

  Path folder_;
  std::optional<Path> checkpoint_;
  bool is_pending_;
};

}  // namespace

std::unique_ptr<Layout> meta_layout(const Path& folder, std::optional<Path> checkpoint, bool is_pending) {
  return std::make_unique<MetaLayout>(folder, std::move(checkpoint), is_pending);
}

}  // namespace caravan
