// A page holds the keys and values of kPageTokens positions, and goes once it has left the window.

#include <utility>

#include "engine/cache_group.h"

namespace caravan {
namespace {

class KeyPages final : public CacheGroup {
 public:
  KeyPages(size_t index, int pages, int window) : CacheGroup(index, pages), window_(window) {}

  int table_size(int tokens) const override { return pages_for(tokens); }

  int reusable(const History& donor, int length) const override {
    if (window_ == 0) return length;
    const PageTable& given = table(donor);
    const auto gap = std::find(given.begin() + first_needed(length), given.begin() + pages_for(length), kNoPage);
    return std::min(length, static_cast<int>(gap - given.begin()) * kPageTokens);
  }

  void share(History& history, const History& donor) override {
    PageTable& own = table(history);
    own.assign(pages_for(history.computed), kNoPage);
    for (size_t index = first_needed(history.computed); index < own.size(); ++index) {
      pool.retain(own[index] = table(donor)[index]);
    }
  }

  bool could_hold(std::span<const History* const> histories, int batch_rows) const override {
    std::vector<bool> is_counted(pool.touched_after(0));
    int needed = 0;
    for (const History* history : histories) {
      const int length = static_cast<int>(history->tokens.size());
      needed += pages_for(window_ == 0 ? length : std::min(length, window_ + batch_rows + kPageTokens));
      // A page that is not full will be copied.
      for (const int32_t page : std::span(table(*history)).first(history->computed / kPageTokens)) {
        if (page == kNoPage) continue;
        if (is_counted[page]) --needed;
        is_counted[page] = true;
      }
    }
    return needed <= pool.capacity();
  }

  bool writes_last_page(const History& history) const override { return history.computed % kPageTokens != 0; }

  int new_pages(const History& history, const Growth& growth) const override {
    return pages_for(history.computed + growth.rows) - pages_for(history.computed);
  }

  int most_new_pages(int rows) const override { return pages_for(rows); }

  void extend(History& history, const Growth& growth) override {
    PageTable& own = table(history);
    while (std::ssize(own) < pages_for(history.computed + growth.rows)) own.push_back(pool.allocate());
  }

  void advance(History& history, int earlier) override {
    for (int index = first_needed(earlier - 1); index < first_in_use(history); ++index) {
      const auto needs_it = [&](int length) {
        return index >= first_needed(length) && index < pages_for(length + kOpeningTokens);
      };
      if (std::ranges::none_of(history.checkpoints, needs_it)) {
        pool.release(std::exchange(table(history)[index], kNoPage));
      }
    }
  }

  // One token of slack lets a twin of this sequence recompute its last token.
  int first_in_use(const History& history) const override { return first_needed(history.computed - 1); }

 private:
  // The first page that the token at `position` reads.
  int first_needed(int position) const { return window_ == 0 ? 0 : std::max(0, position + 1 - window_) / kPageTokens; }

  int window_;
};

}  // namespace

std::unique_ptr<CacheGroup> key_pages(size_t index, int pages, int window) {
  return std::make_unique<KeyPages>(index, pages, window);
}

}  // namespace caravan
