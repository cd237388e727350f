#include "cluster/rank.h"

#include <algorithm>
#include <cmath>

#include "cluster/exchange.h"
#include "model/forward.h"

namespace caravan {
namespace {

// A stage has nothing to sum, but each sublayer shows that it is not stuck. A GPU runs them all later, in one go.
class RankStage final : public Collective {
 public:
  explicit RankStage(Transport& transport) : transport_(transport) {}
  void finish() override { transport_.note_progress(); }

 private:
  Transport& transport_;
};

constexpr size_t kPeakSpan = 64;

}  // namespace

RowReadout candidates_of(std::span<const float> logits, Token first, int count) {
  const auto spans = static_cast<int>((logits.size() + kPeakSpan - 1) / kPeakSpan);
  if (count == 0 || spans / 2 < count) return {{}, {logits.begin(), logits.end()}};
  // At least `count` logits reach the count-th highest peak.
  std::vector<float> peaks;
  for (size_t start = 0; start < logits.size(); start += kPeakSpan) {
    float peak = -INFINITY;
    for (const float logit : logits.subspan(start, std::min(kPeakSpan, logits.size() - start)))
      peak = std::max(peak, logit);
    peaks.push_back(peak);
  }
  std::nth_element(peaks.begin(), peaks.begin() + count - 1, peaks.end(), std::greater());
  const float floor = peaks[count - 1];
  RowReadout row;
  for (size_t index = 0; index < logits.size(); ++index) {
    if (logits[index] < floor && logits[index] != -INFINITY) continue;
    row.tokens.push_back(first + static_cast<Token>(index));
    row.logits.push_back(logits[index]);
  }
  return row;
}

Rank::Rank(Transport& transport, const Formation& formation, int rank, Shard& shard)
    : transport_(transport), formation_(formation), rank_(rank), shard_(shard) {
  if (formation.split == Split::tensor) {
    collective_ = std::make_unique<Exchange>(transport, formation, rank);
  } else {
    collective_ = std::make_unique<RankStage>(transport);
  }
}

int Rank::upstream() const { return formation_.split == Split::pipeline ? formation_.ranks[rank_ - 1].member : kRoot; }

void Rank::run(const Batch& batch, std::span<const float> hidden) {
  shard_.take_over(hidden);
  forward(shard_, batch, *collective_);
  if (shard_.reads_out()) return;
  transport_.send(formation_.ranks[rank_ + 1].member, packed(Say::step, batch, shard_.hand_over(batch.tokens.size())));
}

Readout Rank::read_out(const Batch& batch) const {
  std::vector<int> candidates;
  for (const BatchSequence& sequence : batch.sequences)
    candidates.insert(candidates.end(), sequence.readout_rows, sequence.candidates);
  const Range vocabulary = shard_.slice.vocabulary;
  std::vector<RowReadout> rows;
  // Every rank of a tensor split has the same hidden rows.
  if (batch.reads_hidden && formation_.split == Split::tensor && rank_ != 0) return {};
  const size_t size = batch.reads_hidden ? shard_.spec.width : vocabulary.size();
  for (const Lane& lane : shard_.lanes) {
    if (lane.readout_rows == 0 && &lane != &shard_.lanes.front()) continue;
    const std::span<const float> values = shard_.readout(lane);
    for (size_t row = 0; row < static_cast<size_t>(lane.readout_rows); ++row) {
      rows.push_back(candidates_of(values.subspan(row * size, size), vocabulary.begin, candidates[rows.size()]));
    }
  }
  return {std::move(rows), shard_.meter->shares()};
}

}  // namespace caravan
