#include "cluster/team.h"

#include <algorithm>

#include "base/stopwatch.h"
#include "cluster/blocks.h"

namespace caravan {
namespace {

constexpr uint64_t kShortBytes = 4096;
constexpr uint64_t kLongBytes = uint64_t{160} << 10;
constexpr int kShortTrips = 9;
constexpr int kLongTrips = 2;

}  // namespace

Link measure_link(Transport& transport, int member) {
  const auto round_trips = [&](int count, uint64_t out, uint64_t back) {
    std::vector<double> seconds;
    for (int trip = 0; trip < count; ++trip) {
      const Stopwatch clock;
      transport.send(member, packed(Say::echo, back, Bytes(out)));
      opened(transport.receive(member), Say::echo);
      seconds.push_back(clock.seconds());
    }
    std::ranges::sort(seconds);
    return seconds;
  };
  const double short_trip = round_trips(kShortTrips, kShortBytes, kShortBytes)[kShortTrips / 2];
  const double long_trip = round_trips(kLongTrips, 0, kLongBytes).front();
  return {short_trip / 2, kLongBytes / std::max(long_trip - short_trip, long_trip / 20)};
}

Team::Team(Transport& transport, Backend& backend, const ModelSpec& spec, const TensorSource& source, Lineup lineup,
           const HashMemory& hashes)
    : transport_(transport), lineup_(std::move(lineup)), reports_(ranks()) {
  send_slices(spec, source, hashes);
  for (size_t rank = 1; rank < ranks(); ++rank) transport_.send(member(rank), packed(Say::link));
  const Slice& own = lineup_.slices[0];
  shard_.emplace(backend, spec, own, CutWeights(source, spec, own), lineup_.kv, lineup_.capacity);
  rank_.emplace(transport, lineup_.formation, 0, *shard_);
  for (size_t rank = 1; rank < ranks(); ++rank) opened(transport_.receive(member(rank)), Say::link);
}

// Workers ask for the blocks that they lack, one at a time, so the root never holds more than one for each.
void Team::send_slices(const ModelSpec& spec, const TensorSource& source, const HashMemory& hashes) {
  struct Loading {
    size_t rank;
    CutWeights weights;
    BlockTable table;
  };
  std::map<int, Loading> loading;
  for (size_t rank = 1; rank < ranks(); ++rank) {
    const Slice& slice = lineup_.slices[rank];
    const CutWeights weights(source, spec, slice);
    Assignment assignment{spec,
                          slice,
                          lineup_.kv,
                          lineup_.capacity,
                          lineup_.formation,
                          static_cast<int>(rank),
                          BlockTable::types_of(spec, slice, weights)};
    assignment.on_gpu = lineup_.gpu_ranks.contains(rank);
    BlockTable table(spec, slice, assignment.types);
    assignment.blocks = hashes(assignment, [&] {
      Hashes computed;
      for (size_t block = 0; block < table.blocks.size(); ++block) {
        computed.push_back(sha256(table.read(weights, block)));
        transport_.note_progress();
      }
      return computed;
    });
    transport_.send(member(rank), packed(Say::assign, assignment));
    loading.emplace(member(rank), Loading{rank, weights, std::move(table)});
  }
  while (!loading.empty()) {
    const Delivery delivery = transport_.receive(kAnyone);
    if (!loading.contains(delivery.member)) throw MemberLost(delivery.member, "it sent a message out of turn");
    const Loading& worker = loading.at(delivery.member);
    if (Unpacker(delivery.bytes).next<Say>() == Say::ready) {
      reports_[worker.rank] = opened(delivery, Say::ready).next<LoadReport>();
      loading.erase(delivery.member);
    } else {
      const auto block = opened(delivery, Say::block).next<uint64_t>();
      if (block >= worker.table.blocks.size())
        throw MemberLost(delivery.member, "it asked for a block that is not its own");
      transport_.send(delivery.member, packed(Say::block, worker.table.read(worker.weights, block)));
    }
  }
}

int Team::depth() const { return lineup_.formation.split == Split::pipeline ? static_cast<int>(ranks()) : 1; }

void Team::submit(const Batch& batch) {
  if (lineup_.formation.split == Split::tensor) {
    const Bytes step = packed(Say::step, batch, std::vector<float>());
    for (size_t rank = 1; rank < ranks(); ++rank) transport_.send(member(rank), step);
  }
  rank_->run(batch, {});
  flights_.push_back({static_cast<size_t>(batch.readout_rows()), batch.reads_hidden, batch.reads_attention()});
  if (shard_->reads_out()) flights_.back().own = rank_->read_out(batch);
}

void Team::place(size_t rank, const Flight& flight, const Readout& readout) {
  const std::vector<RowReadout>& rows = readout.rows;
  if (flight.reads_hidden && rank > 0 && shard_->reads_out()) return;
  const Range part = flight.reads_hidden ? Range{0, row_size(flight)} : lineup_.slices[rank].vocabulary;
  const auto is_sound = [&](const RowReadout& row) {
    return row.tokens.empty() ? std::ssize(row.logits) == part.size()
                              : row.tokens.size() == row.logits.size() &&
                                    std::ranges::all_of(row.tokens, [&](Token token) { return part.contains(token); });
  };
  if (rows.size() != flight.readout_rows || !std::ranges::all_of(rows, is_sound)) {
    throw MemberLost(member(rank), "it sent logits that are not its own");
  }
  if (readout.attention.size() != shares_.size()) {
    throw MemberLost(member(rank), "it sent attention signals for other rows than were asked for");
  }
  for (size_t row = 0; row < shares_.size(); ++row) shares_[row] += readout.attention[row];
  float* out = readout_.data();
  for (const RowReadout& row : rows) {
    if (row.tokens.empty()) std::ranges::copy(row.logits, out + part.begin);
    for (size_t index = 0; index < row.tokens.size(); ++index) out[row.tokens[index]] = row.logits[index];
    out += row_size(flight);
  }
}

std::span<float> Team::next() {
  const Flight flight = std::move(flights_.front());
  flights_.pop_front();
  readout_.assign(flight.readout_rows * row_size(flight), kLeftOut);
  shares_.assign(flight.reads_attention ? flight.readout_rows : 0, {});
  if (shard_->reads_out()) place(0, flight, flight.own);
  for (size_t rank = shard_->reads_out() ? 1 : ranks() - 1; rank < ranks(); ++rank) {
    place(rank, flight, opened(transport_.receive(member(rank)), Say::readout).next<Readout>());
  }
  attention_ = signals_of(shares_);
  return readout_;
}

}  // namespace caravan
