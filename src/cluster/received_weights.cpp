#include "cluster/received_weights.h"

#include <algorithm>

namespace caravan {
namespace {

std::map<Digest, size_t> sizes_by_hash(const BlockTable& table, const std::vector<Digest>& hashes) {
  if (hashes.size() != table.blocks.size()) fail("the root cuts the weights into other blocks than this version does");
  std::map<Digest, size_t> sizes;
  for (size_t block = 0; block < hashes.size(); ++block) sizes[hashes[block]] = table.blocks[block].bytes;
  return sizes;
}

}  // namespace

ReceivedWeights::ReceivedWeights(Transport& transport, const Assignment& assignment, const Path& folder,
                                 uint64_t disk_cap, int threads)
    : transport_(transport),
      assignment_(assignment),
      table_(assignment.spec, assignment.slice, assignment.types),
      most_held_(2 * threads + 1),
      store_(folder, disk_cap, sizes_by_hash(table_, assignment.blocks)) {}

Bytes ReceivedWeights::obtain(size_t block) const {
  transport_.note_progress();
  const Digest& hash = assignment_.blocks[block];
  if (std::optional<Bytes> stored = store_.find(hash, table_.blocks[block].bytes)) return std::move(*stored);

  std::unique_lock lock(transport_mutex_);
  transport_.send(kRoot, packed(Say::block, static_cast<uint64_t>(block)));
  const Delivery delivery = transport_.receive(kRoot);
  received_bytes_ += table_.blocks[block].bytes;
  lock.unlock();
  auto bytes = opened(delivery, Say::block).next<Bytes>();
  if (bytes.size() != table_.blocks[block].bytes || sha256(bytes) != hash) {
    fail("a block of weights is not what the root announced; has the model's file changed?");
  }
  store_.keep(hash, bytes);
  return bytes;
}

std::shared_ptr<const ReceivedWeights::Held> ReceivedWeights::hold(size_t block) const {
  std::shared_ptr<Held> held;
  {
    const std::lock_guard lock(held_mutex_);
    const auto found = std::ranges::find_if(held_, [&](const auto& each) { return each->block == block; });
    if (found == held_.end()) {
      held_.emplace_front(std::make_shared<Held>())->block = block;
    } else {
      held_.splice(held_.begin(), held_, found);
    }
    held = held_.front();
    if (held_.size() > most_held_) held_.pop_back();
  }
  const std::lock_guard lock(held->loading);
  if (!held->bytes) held->bytes = obtain(block);
  return held;
}

RowReader ReceivedWeights::rows(const TensorSpec& matrix) const {
  return [this, weight = table_.index_of(matrix)](int member, int row, std::span<std::byte> out) {
    while (!out.empty()) {
      const size_t index = table_.block_holding(weight, member, row);
      const Block& block = table_.blocks[index];
      const size_t skipped = block.bytes / block.rows * (row - block.first_row);
      const size_t bytes = std::min(out.size(), block.bytes - skipped);
      std::memcpy(out.data(), hold(index)->bytes->data() + skipped, bytes);
      out = out.subspan(bytes);
      row = block.first_row + block.rows;
    }
  };
}

std::vector<float> ReceivedWeights::values(const TensorSpec& vector) const {
  const std::shared_ptr<const Held> held = hold(table_.block_holding(table_.index_of(vector), 0, 0));
  std::vector<float> values(held->bytes->size() / sizeof(float));
  std::ranges::copy(*held->bytes, std::as_writable_bytes(std::span(values)).begin());
  return values;
}

}  // namespace caravan
