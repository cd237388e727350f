#pragma once

#include <deque>
#include <map>

#include "cluster/messages.h"
#include "model/collective.h"

namespace caravan {

// Sums over the ranks of a tensor split. Every rank rounds every part, its own too, and adds them in rank order, so all
// get the same bits. A small sum goes straight to everyone. For a large one each rank adds up a share and passes it on,
// which rounds once more; with more than two ranks a small sum is rounded again as well, so that the size changes
// nothing.
class Exchange final : public Collective {
 public:
  // Rows must be whole blocks of the wire, or blocks would hold values of two tokens.
  Exchange(Transport& transport, const Formation& formation, int rank)
      : transport_(transport), formation_(formation), rank_(rank), early_(formation.ranks.size()) {}

  void start(Backend& backend, Buffer& partial, size_t floats) override;
  void finish() override;

 private:
  using Tag = uint8_t;
  struct Sum {
    Backend* backend;
    Buffer* buffer;
    size_t floats;
    Tag tag;  // of its parts; the next is that of its shares
    bool is_scattered;
    Bytes own;
  };

  int ranks() const { return static_cast<int>(formation_.ranks.size()); }
  std::span<float> share_of(const Sum& sum, std::span<float> values, int rank) const;
  void add_up(const Sum& sum, std::span<float> values);
  Bytes encoded(Tag tag, std::span<const float> values) const;
  void decode(const Bytes& message, std::span<float> values, bool adds) const;
  Bytes receive(int rank, Tag tag, size_t floats);

  Transport& transport_;
  const Formation& formation_;
  const int rank_;
  Tag next_tag_ = 0;
  std::deque<Sum> sums_;
  std::vector<float> total_;                 // what a back end gives to read may be a copy, and is gone by `finish`
  std::vector<std::map<Tag, Bytes>> early_;  // for each rank, what came before it was wanted
};

}  // namespace caravan
