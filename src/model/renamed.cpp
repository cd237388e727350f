#include "model/renamed.h"

#include <utility>

namespace caravan {
namespace {

class RenamedSource final : public TensorSource {
 public:
  RenamedSource(std::unique_ptr<TensorSource> source, std::map<std::string, std::string> stored_names)
      : source_(std::move(source)), stored_names_(std::move(stored_names)) {
    for (const auto& [shown, stored] : stored_names_) tensors_[shown] = source_->tensors().at(stored);
  }

  const TensorTable& tensors() const override { return tensors_; }

  void read_rows(const std::string& name, int64_t first_row, std::span<std::byte> out) const override {
    source_->read_rows(stored_names_.at(name), first_row, out);
  }

 private:
  std::unique_ptr<TensorSource> source_;
  std::map<std::string, std::string> stored_names_;
  TensorTable tensors_;
};

}  // namespace

std::unique_ptr<TensorSource> renamed(std::unique_ptr<TensorSource> source,
                                      std::map<std::string, std::string> stored_names) {
  return std::make_unique<RenamedSource>(std::move(source), std::move(stored_names));
}

std::unique_ptr<TensorSource> with_decoder_prefix(std::unique_ptr<TensorSource> source) {
  if (!source->tensors().contains("embed_tokens.weight")) return source;
  std::map<std::string, std::string> stored_names;
  for (const auto& [name, info] : source->tensors()) {
    stored_names[name.starts_with("lm_head.") ? name : "model." + name] = name;
  }
  return renamed(std::move(source), std::move(stored_names));
}

}  // namespace caravan
