#include "base/error.h"
#include "formats/llama2c.h"
#include "formats/signature.h"
#include "model/meta_checkpoint.h"
#include "runtime/folder_contents.h"
#include "runtime/folder_layout.h"

namespace caravan {
namespace {

// One file that holds its own sizes: the .pt of llama2.c's trainer, or the .bin of its exporter.
class Llama2cLayout final : public FolderLayout {
 public:
  explicit Llama2cLayout(const Path& file) : FolderLayout(folder_of(file)), file_(file) {}

  Path path() const override { return file_; }
  std::vector<Path> weight_files() override { return {file_}; }

 private:
  bool is_export() const { return format_of(File(file_)) == Format::llama2c; }

  std::optional<Outline> outline_without_weights() override {
    if (!is_export()) return std::nullopt;
    auto [spec, source] = read({.whole = false});
    return Outline(std::move(spec), source->tensors());
  }

  OpenModel load() override { return read({}); }

  OpenModel read(ExtentChecks checks) const {
    const auto tensors = std::make_shared<FileTensors>();
    ModelArguments sizes =
        is_export() ? add_llama2c_export(file_, *tensors, checks) : add_pytorch_checkpoint(file_, *tensors);
    if (sizes.empty()) {
      fail(
          "{} holds tensors, but nothing says what model they belong to. A Hugging Face checkpoint must be named "
          "pytorch_model.bin and lie beside its config.json, and one of Meta's needs its params.json.",
          file_.string());
    }
    return join_shards({{std::move(sizes), file_.string()}, {tensors}, !is_export()});
  }

  Path file_;
};

}  // namespace

std::unique_ptr<Layout> llama2c_layout(const Path& file) { return std::make_unique<Llama2cLayout>(file); }

}  // namespace caravan
