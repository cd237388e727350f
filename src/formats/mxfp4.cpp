#include "formats/mxfp4.h"

#include "base/encoding.h"
#include "base/error.h"

namespace caravan {
namespace {

constexpr const char* kBlocks = "_blocks";
constexpr const char* kScales = "_scales";
constexpr TypeInfo kType = type_info(WeightType::mxfp4);
constexpr int kCodeBytes = kType.block_values / 2;

// A stored byte holds two neighbours. In GGUF, byte i holds values i and i + 16, and follows the scale.
void join_block(std::byte scale, const std::byte* codes, std::byte* block) {
  constexpr std::byte kLow{0x0F};
  block[0] = scale;
  for (int pair = 0; pair < kCodeBytes / 2; ++pair) {
    const std::byte early = codes[pair];
    const std::byte late = codes[pair + kCodeBytes / 2];
    block[1 + 2 * pair] = (early & kLow) | late << 4;
    block[2 + 2 * pair] = early >> 4 | (late & ~kLow);
  }
}

class JoinedMxfp4 final : public TensorSource {
 public:
  explicit JoinedMxfp4(std::unique_ptr<FileTensors> files) : files_(std::move(files)), tensors_(files_->tensors()) {
    for (const auto& [name, blocks] : files_->tensors()) {
      if (!name.ends_with(kBlocks) || !files_->holds_bytes(name)) continue;
      const std::string stem = name.substr(0, name.rfind(kBlocks));
      // Only stacks of experts come like this: experts, rows, blocks and the bytes of each.
      if (blocks.shape.size() != 4 || blocks.columns() != kCodeBytes || tensors_.contains(stem)) continue;
      std::vector<int64_t> shape(blocks.shape.begin(), blocks.shape.end() - 1);
      if (!files_->holds_bytes(stem + kScales) || tensors_.at(stem + kScales).shape != shape) {
        fail("The tensor {} needs {}{}, of type U8, with a scale for each of its blocks.", printable(name),
             printable(stem), kScales);
      }
      shape.back() *= kType.block_values;
      tensors_.erase(name);
      tensors_.erase(stem + kScales);
      tensors_[stem] = {kType.type, std::move(shape)};
    }
  }

  const TensorTable& tensors() const override { return tensors_; }

  void read_rows(const std::string& name, int64_t first_row, std::span<std::byte> out) const override {
    const auto found = tensors_.find(name);
    if (found == tensors_.end() || found->second.type != kType.type) return files_->read_rows(name, first_row, out);
    const uint64_t first = first_row * (found->second.columns() / kType.block_values);
    std::vector<std::byte> scales(out.size() / kType.block_bytes);
    std::vector<std::byte> codes(scales.size() * kCodeBytes);
    files_->read_bytes(name + kScales, first, scales);
    files_->read_bytes(name + kBlocks, first * kCodeBytes, codes);
    for (size_t block = 0; block < scales.size(); ++block) {
      join_block(scales[block], &codes[block * kCodeBytes], &out[block * kType.block_bytes]);
    }
  }

 private:
  std::unique_ptr<FileTensors> files_;
  TensorTable tensors_;
};

}  // namespace

std::unique_ptr<TensorSource> with_mxfp4_joined(std::unique_ptr<FileTensors> files) {
  return std::make_unique<JoinedMxfp4>(std::move(files));
}

}  // namespace caravan
