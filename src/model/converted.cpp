#include "model/converted.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "model/importance.h"
#include "quant/decode.h"
#include "quant/encode.h"

namespace caravan {
namespace {

// What is read at once stays in the second-level cache, and its floats pass through the first.
constexpr size_t kReadBytes = size_t{256} << 10;
constexpr int64_t kValuesAtOnce = 2048;

void check(const std::string& name, WeightType type, std::span<const float> values) {
  if (can_hold(type, values)) return;
  const float value = *std::ranges::find_if(values, [&](const float& one) { return !can_hold(type, {&one, 1}); });
  if (!std::isfinite(value)) {
    fail("The tensor {} holds {}, which is not a finite number, so the model is damaged. Download or save it again.",
         name, value);
  }
  fail("The tensor {} holds {}, which is too large for {}. Keep the weights in bf16, or as they are.", name, value,
       type_info(type).name);
}

class ConvertedSource final : public TensorSource {
 public:
  ConvertedSource(std::unique_ptr<TensorSource> source, TensorTable wanted, Checked checked)
      : source_(std::move(source)),
        tensors_(std::move(wanted)),
        checked_(checked),
        importance_(*source_, kValuesAtOnce) {}

  const TensorTable& tensors() const override { return tensors_; }

  void read_rows(const std::string& name, int64_t first_row, std::span<std::byte> out) const override {
    const TensorInfo& from = source_->tensors().at(name);
    const WeightType to = tensors_.at(name).type;
    if (out.empty()) return;
    const size_t to_bytes = row_bytes(to, from.columns());
    const auto rows = static_cast<int64_t>(out.size() / to_bytes);
    if (from.type == to) {
      source_->read_rows(name, first_row, out);
      if (checked_ == Checked::all) convert(name, to, out.data(), rows * from.columns(), WeightType::f32, nullptr, {});
      return;
    }

    const bool is_searched = is_quantized(to) && to != WeightType::q8_0;
    const std::span<const float> importance = is_searched ? importance_.of(name) : std::span<const float>();
    const size_t from_bytes = row_bytes(from.type, from.columns());
    const int64_t rows_at_once = std::clamp<int64_t>(static_cast<int64_t>(kReadBytes / from_bytes), 1, rows);
    const auto original = std::make_unique_for_overwrite<std::byte[]>(rows_at_once * from_bytes);
    for (int64_t row = 0; row < rows; row += rows_at_once) {
      const int64_t count = std::min(rows_at_once, rows - row);
      source_->read_rows(name, first_row + row, {original.get(), count * from_bytes});
      convert(name, from.type, original.get(), count * from.columns(), to, &out[row * to_bytes], importance);
    }
  }

 private:
  // With no `out`, only checks.
  static void convert(const std::string& name, WeightType from, const std::byte* blocks, int64_t count, WeightType to,
                      std::byte* out, std::span<const float> importance) {
    alignas(64) float buffer[kValuesAtOnce];
    for (int64_t first = 0; first < count; first += kValuesAtOnce) {
      const std::span<float> values(buffer, std::min(kValuesAtOnce, count - first));
      decode(from, blocks + row_bytes(from, first), values);
      check(name, to, values);
      if (out == nullptr) continue;
      const float* weights = importance.empty() ? nullptr : &importance[first % (importance.size() - kValuesAtOnce)];
      encode(to, values, out + row_bytes(to, first), weights);
    }
  }

  std::unique_ptr<TensorSource> source_;
  TensorTable tensors_;
  Checked checked_;
  ColumnImportance importance_;
};

}  // namespace

std::unique_ptr<TensorSource> converted(std::unique_ptr<TensorSource> source, TensorTable wanted, Checked checked) {
  return std::make_unique<ConvertedSource>(std::move(source), std::move(wanted), checked);
}

}  // namespace caravan
