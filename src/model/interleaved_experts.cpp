#include "model/interleaved_experts.h"

#include <algorithm>
#include <cstring>
#include <mutex>
#include <thread>

#include "base/error.h"
#include "model/tensors.h"

namespace caravan {
namespace {

// Transposing so many rows at a time writes whole cache lines.
constexpr int64_t kInputsAtOnce = 64;

// Where a weight lies: its output i is output `first + i * step` of the stored tensor.
struct Storage {
  Role role;
  std::string_view name;
  int first;
  int step;
};

constexpr Storage kStorages[] = {
    {Role::router, "router.weight", 0, 1},
    {Role::router_bias, "router.bias", 0, 1},
    {Role::gate, "experts.gate_up_proj", 0, 2},
    {Role::up, "experts.gate_up_proj", 1, 2},
    {Role::down, "experts.down_proj", 0, 1},
    {Role::gate_bias, "experts.gate_up_proj_bias", 0, 2},
    {Role::up_bias, "experts.gate_up_proj_bias", 1, 2},
};

// Packs `count` items that lie `from_step` items apart.
void copy_spaced(const std::byte* from, int64_t from_step, std::byte* out, int64_t count, size_t item_bytes) {
  const auto copy = [&](auto bytes) {
    for (int64_t index = 0; index < count; ++index)
      std::memcpy(out + index * bytes, from + index * from_step * bytes, bytes);
  };
  item_bytes == 2 ? copy(std::integral_constant<size_t, 2>()) : copy(item_bytes);
}

class ExpertsApart final : public TensorSource {
 public:
  ExpertsApart(std::unique_ptr<TensorSource> source, const ModelSpec& spec)
      : source_(std::move(source)), tensors_(source_->tensors()) {
    const TensorTable& stored = source_->tensors();
    for (const TensorSpec& tensor : tensor_specs(spec)) {
      const Storage* storage = std::ranges::find(kStorages, tensor.role, &Storage::role);
      if (storage == std::end(kStorages)) continue;
      const std::string name = fmt::format("model.layers.{}.mlp.{}", tensor.layer, storage->name);
      const bool is_transposed = tensor.experts > 0 && !(stored.contains(name) && is_quantized(stored.at(name).type));
      const std::vector<int64_t> shape = shape_of(spec, tensor);
      std::vector<int64_t> stored_shape = shape;
      if (storage->step > 1) stored_shape[1] *= storage->step;
      if (is_transposed) std::swap(stored_shape[1], stored_shape[2]);
      tensors_.erase(name);
      tensors_[tensor.hugging_face_name] = {checked_tensor(stored, name, stored_shape).type, shape};
      origins_[tensor.hugging_face_name] = {name, storage->first, storage->step, is_transposed};
    }
  }

  const TensorTable& tensors() const override { return tensors_; }

  void read_rows(const std::string& name, int64_t first_row, std::span<std::byte> out) const override {
    const auto found = origins_.find(name);
    if (found == origins_.end()) return source_->read_rows(name, first_row, out);
    const Origin& origin = found->second;
    const TensorInfo& info = tensors_.at(name);
    if (origin.is_transposed) return read_transposed(origin, info, first_row, out);

    // A matrix's outputs are its rows, and a bias's its values.
    const bool is_matrix = info.shape.size() == 3;
    const size_t bytes = row_bytes(info.type, is_matrix ? info.columns() : 1);
    std::vector<std::byte> all(out.size() * origin.step);
    source_->read_rows(origin.name, first_row * (is_matrix ? origin.step : 1), all);
    copy_spaced(all.data() + origin.first * bytes, origin.step, out.data(), static_cast<int64_t>(out.size() / bytes),
                bytes);
  }

 private:
  struct Origin {
    std::string name;
    int first = 0;
    int step = 1;
    bool is_transposed = false;
  };
  // One expert's matrix, the right way round.
  struct Turned {
    const Origin* origin;
    int64_t expert;
    std::vector<std::byte> bytes;
  };

  void read_transposed(const Origin& origin, const TensorInfo& info, int64_t row, std::span<std::byte> out) const {
    const size_t stride = row_bytes(info.type, info.columns());
    const int64_t rows = info.shape[1];
    for (; !out.empty(); row += rows - row % rows) {
      const size_t bytes = std::min<size_t>(out.size(), (rows - row % rows) * stride);
      std::memcpy(out.data(), &turned(origin, info, row / rows)->bytes[row % rows * stride], bytes);
      out = out.subspan(bytes);
    }
  }

  // A single row takes a reading of the whole matrix, so each thread's last one is kept, for all to use.
  std::shared_ptr<const Turned> turned(const Origin& origin, const TensorInfo& info, int64_t expert) const {
    const std::scoped_lock lock(mutex_);
    std::shared_ptr<const Turned>& own = last_used_[std::this_thread::get_id()];
    for (const auto& [thread, kept] : last_used_) {
      if (kept && kept->origin == &origin && kept->expert == expert) return own = kept;
    }
    own.reset();
    return own = std::make_shared<const Turned>(Turned{&origin, expert, transpose(origin, info, expert)});
  }

  std::vector<std::byte> transpose(const Origin& origin, const TensorInfo& info, int64_t expert) const {
    const int64_t outputs = info.shape[1];
    const int64_t inputs = info.columns();
    const int64_t stored_outputs = outputs * origin.step;
    const size_t bytes = row_bytes(info.type, 1);
    std::vector<std::byte> matrix(outputs * inputs * bytes);
    std::vector<std::byte> band;
    for (int64_t input = 0; input < inputs; input += kInputsAtOnce) {
      const int64_t count = std::min(kInputsAtOnce, inputs - input);
      band.resize(count * stored_outputs * bytes);
      source_->read_rows(origin.name, expert * inputs + input, band);
      for (int64_t output = 0; output < outputs; ++output) {
        copy_spaced(&band[(origin.first + output * origin.step) * bytes], stored_outputs,
                    &matrix[(output * inputs + input) * bytes], count, bytes);
      }
    }
    return matrix;
  }

  std::unique_ptr<TensorSource> source_;
  TensorTable tensors_;
  std::map<std::string, Origin> origins_;
  mutable std::mutex mutex_;
  mutable std::map<std::thread::id, std::shared_ptr<const Turned>> last_used_;
};

}  // namespace

std::unique_ptr<TensorSource> with_experts_apart(std::unique_ptr<TensorSource> source, const ModelSpec& spec) {
  return std::make_unique<ExpertsApart>(std::move(source), spec);
}

}  // namespace caravan
