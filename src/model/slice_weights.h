#pragma once

#include <vector>

#include "compute/backend.h"
#include "formats/tensor_source.h"
#include "model/slice.h"

namespace caravan {

// One slice's part of each weight that it holds.
class SliceWeights {
 public:
  virtual ~SliceWeights() = default;

  virtual WeightType type(const TensorSpec& matrix) const = 0;
  virtual RowReader rows(const TensorSpec& matrix) const = 0;
  virtual std::vector<float> values(const TensorSpec& vector) const = 0;
};

// Cuts them from a whole model. All three must outlive this, and `source` the readers that it gives.
class CutWeights final : public SliceWeights {
 public:
  CutWeights(const TensorSource& source, const ModelSpec& spec, const Slice& slice)
      : source_(source), spec_(spec), slice_(slice) {}

  WeightType type(const TensorSpec& matrix) const override { return source_.tensors().at(matrix.name).type; }
  RowReader rows(const TensorSpec& matrix) const override;
  std::vector<float> values(const TensorSpec& vector) const override;

 private:
  const TensorSource& source_;
  const ModelSpec& spec_;
  const Slice& slice_;
};

}  // namespace caravan
