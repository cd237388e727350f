#pragma once

#include <list>
#include <memory>
#include <mutex>

#include "cluster/block_store.h"
#include "cluster/blocks.h"
#include "cluster/messages.h"

namespace caravan {

// A worker's weights, a block at a time as the loader reads them: from its disk, or else from the root. It holds a few
// blocks for each thread and no more.
class ReceivedWeights final : public SliceWeights {
 public:
  ReceivedWeights(Transport& transport, const Assignment& assignment, const Path& folder, uint64_t disk_cap,
                  int threads);

  static size_t buffer_bytes(int threads) { return (3 * threads + 4) * kBlockBytes; }

  WeightType type(const TensorSpec& matrix) const override { return assignment_.types[table_.index_of(matrix)]; }
  RowReader rows(const TensorSpec& matrix) const override;
  std::vector<float> values(const TensorSpec& vector) const override;

  LoadReport report() const { return {received_bytes_, store_.fault()}; }

 private:
  struct Held {
    size_t block = 0;
    std::mutex loading;
    std::optional<Bytes> bytes;
  };

  std::shared_ptr<const Held> hold(size_t block) const;
  Bytes obtain(size_t block) const;

  Transport& transport_;
  const Assignment& assignment_;
  const BlockTable table_;
  const size_t most_held_;
  mutable BlockStore store_;
  mutable std::mutex held_mutex_;
  mutable std::list<std::shared_ptr<Held>> held_;  // the latest used first
  mutable std::mutex transport_mutex_;
  mutable uint64_t received_bytes_ = 0;
};

}  // namespace caravan
