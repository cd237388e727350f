// A sequence carries one page on from chunk to chunk. It takes a new one, and leaves the old behind, only at a
// checkpoint or where the next chunk starts with a guess.

#include <utility>

#include "engine/cache_group.h"

namespace caravan {
namespace {

bool starts_new_page(const History& history, const Growth& growth, int chunk) {
  return chunk == 0 || chunk * kChunkTokens >= history.computed + growth.rows - growth.guesses ||
         (growth.leaves_checkpoints && history.has_checkpoint_in(chunk - 1));
}

class StatePages final : public CacheGroup {
 public:
  using CacheGroup::CacheGroup;

  int table_size(int tokens) const override { return chunk_after(tokens) + 1; }

  int reusable(const History& donor, int length) const override {
    int chunk = chunk_after(length);
    while (chunk >= 0 && table(donor)[chunk] == kNoPage) --chunk;
    return std::min(length, (chunk + 1) * kChunkTokens);
  }

  // That state, with the donor's first and last checkpoints before it.
  void share(History& history, const History& donor) override {
    const PageTable& given = table(donor);
    PageTable& own = table(history);
    own.assign(table_size(history.computed), kNoPage);
    const int live = chunk_after(history.computed);
    const auto first = std::ranges::find_if(given, [](int32_t page) { return page != kNoPage; }) - given.begin();
    for (const int chunk : {live, static_cast<int>(first), chunk_after(reusable(donor, live * kChunkTokens))}) {
      if (chunk >= 0 && own[chunk] == kNoPage) pool.retain(own[chunk] = given[chunk]);
    }
    // A checkpoint that has served once should outlive its donor.
    if (history.computed + kWorthACheckpoint <= donor.computed) history.want_checkpoint(history.computed);
  }

  bool could_hold(std::span<const History* const> histories, int /*batch_rows*/) const override {
    return std::ssize(histories) <= pool.capacity();
  }

  // The next chunk is made in the page of the last.
  bool writes_last_page(const History& history) const override { return history.computed > 0; }

  int new_pages(const History& history, const Growth& growth) const override {
    int count = 0;
    for (int chunk = table_size(history.computed); chunk < table_size(history.computed + growth.rows); ++chunk) {
      if (starts_new_page(history, growth, chunk)) ++count;
    }
    return count;
  }

  int most_new_pages(int /*rows*/) const override { return 1; }

  void extend(History& history, const Growth& growth) override {
    PageTable& own = table(history);
    for (int chunk = static_cast<int>(own.size()); chunk < table_size(history.computed + growth.rows); ++chunk) {
      const bool is_new = starts_new_page(history, growth, chunk);
      const int32_t page = is_new ? pool.allocate() : own.back();
      if (!is_new) pool.retain(page);
      own.push_back(page);
    }
  }

  void advance(History& history, int earlier) override {
    PageTable& own = table(history);
    for (int chunk = std::max(0, chunk_after(earlier)); chunk < chunk_after(history.computed); ++chunk) {
      if (own[chunk] == own[chunk + 1] || !history.has_checkpoint_in(chunk)) {
        pool.release(std::exchange(own[chunk], kNoPage));
      }
    }
  }

  int first_in_use(const History& history) const override { return chunk_after(history.computed); }
};

}  // namespace

std::unique_ptr<CacheGroup> state_pages(size_t index, int pages) { return std::make_unique<StatePages>(index, pages); }

}  // namespace caravan
