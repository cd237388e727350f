#include "cluster/exchange.h"

#include <algorithm>

namespace caravan {
namespace {

constexpr size_t kHeadBytes = 2;  // the kind and the tag

}  // namespace

std::span<float> Exchange::share_of(const Sum& sum, std::span<float> values, int rank) const {
  if (!sum.is_scattered) return values;
  const size_t blocks = (values.size() + kWireBlock - 1) / kWireBlock;
  const auto edge = [&](size_t index) { return std::min(values.size(), blocks * index / ranks() * kWireBlock); };
  return values.subspan(edge(rank), edge(rank + 1) - edge(rank));
}

Bytes Exchange::encoded(Tag tag, std::span<const float> values) const {
  Bytes message = packed(Say::partial, tag);
  message.resize(kHeadBytes + wire_bytes(formation_.wire, values.size()));
  to_wire(formation_.wire, values, message.data() + kHeadBytes);
  return message;
}

void Exchange::decode(const Bytes& message, std::span<float> values, bool adds) const {
  from_wire(formation_.wire, message.data() + kHeadBytes, values, adds);
}

Bytes Exchange::receive(int rank, Tag tag, size_t floats) {
  const int member = formation_.ranks[rank].member;
  std::map<Tag, Bytes>& early = early_[rank];
  while (!early.contains(tag)) {
    Delivery delivery = transport_.receive(member);
    const Tag arrived = opened(delivery, Say::partial).next<Tag>();
    early[arrived] = std::move(delivery.bytes);
  }
  Bytes message = std::move(early.extract(tag).mapped());
  if (message.size() != kHeadBytes + wire_bytes(formation_.wire, floats)) {
    throw MemberLost(member, "it sent a sum of the wrong size");
  }
  return message;
}

void Exchange::start(Backend& backend, Buffer& partial, size_t floats) {
  const bool is_scattered = ranks() > 2 && wire_bytes(formation_.wire, floats) > formation_.scatter_above_bytes;
  Sum& sum = sums_.emplace_back(Sum{&backend, &partial, floats, next_tag_, is_scattered});
  if (floats == 0) return;
  next_tag_ += 2;
  const std::span<float> values = backend.read(partial, floats);
  sum.own = encoded(sum.tag, share_of(sum, values, rank_));
  // Each starts with its next neighbour, so that no link takes everyone's first message.
  for (int step = 1; step < ranks(); ++step) {
    const int rank = (rank_ + step) % ranks();
    const int member = formation_.ranks[rank].member;
    if (is_scattered) {
      transport_.send(member, encoded(sum.tag, share_of(sum, values, rank)));
    } else {
      transport_.send(member, sum.own);
    }
  }
}

void Exchange::finish() {
  const Sum sum = std::move(sums_.front());
  sums_.pop_front();
  if (sum.floats == 0) return;
  if (total_.size() < sum.floats) total_.assign(sum.floats, 0);
  const std::span<float> values = std::span(total_).first(sum.floats);
  add_up(sum, values);
  sum.backend->write(*sum.buffer, values);
}

void Exchange::add_up(const Sum& sum, std::span<float> values) {
  const std::span<float> share = share_of(sum, values, rank_);
  for (int rank = 0; rank < ranks(); ++rank) {
    if (rank == rank_) {
      decode(sum.own, share, rank > 0);
    } else {
      decode(receive(rank, sum.tag, share.size()), share, rank > 0);
    }
  }
  if (ranks() == 2) return;

  const Tag tag = sum.tag + 1;
  const Bytes total = encoded(tag, share);
  decode(total, share, false);
  if (!sum.is_scattered) return;
  for (int step = 1; step < ranks(); ++step) transport_.send(formation_.ranks[(rank_ + step) % ranks()].member, total);
  for (int rank = 0; rank < ranks(); ++rank) {
    const std::span<float> theirs = share_of(sum, values, rank);
    if (rank != rank_) decode(receive(rank, tag, theirs.size()), theirs, false);
  }
}

}  // namespace caravan
