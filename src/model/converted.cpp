#include "model/converted.h"

#include "quant/decode.h"
#include "quant/encode.h"

namespace caravan {
namespace {

class ConvertedSource final : public TensorSource {
 public:
  ConvertedSource(std::unique_ptr<TensorSource> source, TensorTable wanted)
      : source_(std::move(source)), tensors_(std::move(wanted)) {}

  const TensorTable& tensors() const override { return tensors_; }

  void read_rows(const std::string& name, int64_t first_row, std::span<std::byte> out) const override {
    const TensorInfo& from = source_->tensors().at(name);
    const WeightType to = tensors_.at(name).type;
    if (from.type == to) return source_->read_rows(name, first_row, out);

    const size_t from_bytes = row_bytes(from.type, from.columns());
    const size_t to_bytes = row_bytes(to, from.columns());
    const size_t rows = out.size() / to_bytes;
    const auto original = std::make_unique_for_overwrite<std::byte[]>(rows * from_bytes);
    source_->read_rows(name, first_row, {original.get(), rows * from_bytes});
    std::vector<float> values(from.columns());
    for (size_t row = 0; row < rows; ++row) {
      decode(from.type, &original[row * from_bytes], values);
      encode(to, values, &out[row * to_bytes]);
    }
  }

 private:
  std::unique_ptr<TensorSource> source_;
  TensorTable tensors_;
};

}  // namespace

std::unique_ptr<TensorSource> converted(std::unique_ptr<TensorSource> source, TensorTable wanted) {
  return std::make_unique<ConvertedSource>(std::move(source), std::move(wanted));
}

}  // namespace caravan
