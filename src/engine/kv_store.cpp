#include "engine/kv_store.h"

#include <algorithm>
#include <utility>

#include "compute/cache_shape.h"

namespace caravan {
namespace {

// Every new sequence is compared with each of them.
constexpr size_t kMostFinished = 64;
// A chat's next prompt often parts from this one in its last few tokens, where the template opens the reply.
constexpr int kOpeningTokens = 8;
// A checkpoint is left where sequences part, if that spares a third one this many tokens.
constexpr int kWorthACheckpoint = 32;

}  // namespace

KvStore::KvStore(std::span<const int> windows, std::span<const int> pages, GrowthCheck may_grow)
    : may_grow_(std::move(may_grow)), written_(windows.size()) {
  for (size_t group = 0; group < windows.size(); ++group) pools_.emplace_back(pages[group], windows[group]);
}

History KvStore::begin(std::vector<Token> tokens) const {
  History history{std::move(tokens), 0, std::vector<PageTable>(pools_.size())};
  states::want_checkpoint(history, history.pending() - kOpeningTokens);
  return history;
}

int KvStore::reusable(const History& donor, int length) const {
  for (int tried = 0; tried != length;) {
    tried = length;
    for (size_t group = 0; group < pools_.size(); ++group) {
      const PagePool& pool = pools_[group];
      const PageTable& table = donor.pages[group];
      if (pool.holds_states()) {
        length = states::reusable(table, length);
      } else if (pool.window > 0) {
        const auto gap =
            std::find(table.begin() + pool.first_needed(length), table.begin() + pages_for(length), kNoPage);
        length = std::min(length, static_cast<int>(gap - table.begin()) * kPageTokens);
      }
    }
  }
  return length;
}

void KvStore::reuse(History& history, std::span<const History* const> running) {
  const History* best = nullptr;
  int length = 0;
  int longest_shared = 0;
  const auto consider = [&](const History& donor) {
    const int shared = std::min({common_prefix(history, donor), donor.computed, history.pending() - 1});
    longest_shared = std::max(longest_shared, shared);
    const int offered = reusable(donor, shared);
    if (offered <= length) return;
    length = offered;
    best = &donor;
  };
  for (const History& donor : finished_) consider(donor);
  for (const History* donor : running) consider(*donor);
  if (longest_shared >= length + kWorthACheckpoint) states::want_checkpoint(history, longest_shared);
  if (best == nullptr) return;

  history.computed = length;
  for (size_t group = 0; group < pools_.size(); ++group) {
    PageTable& table = history.pages[group];
    if (pools_[group].holds_states()) {
      table = states::share(pools_[group], best->pages[group], length);
      // A checkpoint that has served once should outlive its donor.
      if (length + kWorthACheckpoint <= best->computed) states::want_checkpoint(history, length);
      continue;
    }
    table.assign(pages_for(length), kNoPage);
    for (size_t index = pools_[group].first_needed(length); index < table.size(); ++index) {
      table[index] = best->pages[group][index];
      pools_[group].retain(table[index]);
    }
  }
}

bool KvStore::could_hold(std::span<const History* const> histories, int batch_rows) const {
  for (size_t group = 0; group < pools_.size(); ++group) {
    const PagePool& pool = pools_[group];
    if (pool.holds_states()) {
      if (std::ssize(histories) > pool.capacity()) return false;
      continue;
    }
    std::vector<bool> is_counted(pool.touched_after(0));
    int needed = 0;
    for (const History* history : histories) {
      const int length = static_cast<int>(history->tokens.size());
      needed += pages_for(pool.window == 0 ? length : std::min(length, pool.window + batch_rows + kPageTokens));
      // A page that is not full will be copied.
      for (const int32_t page : std::span(history->pages[group]).first(history->computed / kPageTokens)) {
        if (page == kNoPage) continue;
        if (is_counted[page]) --needed;
        is_counted[page] = true;
      }
    }
    if (needed > pool.capacity()) return false;
  }
  return true;
}

PageCounts KvStore::count_pages(std::span<const History* const> running) const {
  PageCounts counts;
  for (size_t group = 0; group < pools_.size(); ++group) {
    const PagePool& pool = pools_[group];
    // Whatever is in use and is not the cache's alone counts as held, so that a leak would show.
    std::vector<bool> is_cached(pool.touched_after(0));
    const auto mark = [&](const History& history, bool value) {
      for (const int32_t page : history.pages[group]) {
        if (page != kNoPage) is_cached[page] = value;
      }
    };
    for (const History& history : finished_) mark(history, true);
    for (const History* history : running) mark(*history, false);
    const int cached = static_cast<int>(std::count(is_cached.begin(), is_cached.end(), true));
    counts.capacity += pool.capacity();
    counts.cached += cached;
    counts.held += pool.capacity() - pool.available() - cached;
  }
  return counts;
}

bool KvStore::must_copy(const History& history, size_t group) const {
  // The next chunk is made in the page of the last.
  const bool writes_last = pools_[group].holds_states() ? history.computed > 0 : history.computed % kPageTokens != 0;
  return writes_last && pools_[group].is_shared(history.pages[group].back());
}

Room KvStore::room_for(const History& history, const states::Growth& growth) const {
  std::vector<int> wanted;
  bool grows = false;
  for (size_t group = 0; group < pools_.size(); ++group) {
    const int added = pools_[group].holds_states()
                          ? states::new_pages(history, growth)
                          : pages_for(history.computed + growth.rows) - pages_for(history.computed);
    const int needed = added + (must_copy(history, group) ? 1 : 0);
    if (pools_[group].available() < needed) return Room::no_pages;
    wanted.push_back(pools_[group].touched_after(needed));
    grows = grows || wanted.back() > pools_[group].touched_after(0);
  }
  return grows && may_grow_ && !may_grow_(written_, wanted) ? Room::no_memory : Room::enough;
}

Room KvStore::extend(History& history, int rows, std::vector<PageCopy>& copies, int guesses) {
  states::Growth growth{rows, guesses, true};
  for (Room room{}; (room = room_for(history, growth)) != Room::enough;) {
    if (!finished_.empty()) {
      forget_oldest();
      continue;
    }
    if (room_for(history, {rows, guesses, false}) != Room::enough) return room;
    // Only a new checkpoint lacks room, and it is worth more than the old ones.
    spare_checkpoints(history, rows);
    growth.leaves_checkpoints = room_for(history, growth) == Room::enough;
  }
  for (size_t group = 0; group < pools_.size(); ++group) {
    PageTable& table = history.pages[group];
    if (must_copy(history, group)) {
      const int32_t shared = std::exchange(table.back(), pools_[group].allocate());
      copies.push_back({static_cast<int>(group), shared, table.back()});
      pools_[group].release(shared);
    }
    if (pools_[group].holds_states()) states::extend(pools_[group], table, history, growth);
    while (std::ssize(table) < pools_[group].table_size(history.computed + rows)) {
      table.push_back(pools_[group].allocate());
    }
  }
  return Room::enough;
}

void KvStore::spare_checkpoints(History& history, int rows) {
  for (size_t group = 0; group < pools_.size(); ++group) {
    PagePool& pool = pools_[group];
    // A copy of a shared page, and the new ones.
    if (pool.available() >= 1 + (pool.holds_states() ? 1 : pages_for(rows))) continue;
    const int first_in_use =
        pool.holds_states() ? pool.table_size(history.computed) - 1 : pool.first_needed(history.computed - 1);
    for (int index = 0; index < first_in_use; ++index)
      pool.release(std::exchange(history.pages[group][index], kNoPage));
  }
}

void KvStore::advance(History& history, int rows) {
  history.computed += rows;
  for (size_t group = 0; group < pools_.size(); ++group) {
    written_[group] = pools_[group].touched_after(0);
    PageTable& table = history.pages[group];
    if (pools_[group].holds_states()) {
      states::advance(pools_[group], table, history, history.computed - rows);
      continue;
    }
    // One token of slack lets a twin of this sequence recompute its last token.
    PagePool& pool = pools_[group];
    for (int index = pool.first_needed(history.computed - rows - 1); index < pool.first_needed(history.computed - 1);
         ++index) {
      const auto needs_it = [&](int length) {
        return index >= pool.first_needed(length) && index < pages_for(length + kOpeningTokens);
      };
      if (std::ranges::none_of(history.checkpoints, needs_it)) pool.release(std::exchange(table[index], kNoPage));
    }
  }
}

void KvStore::trim(History& history) {
  for (size_t group = 0; group < pools_.size(); ++group) {
    for (PageTable& table = history.pages[group]; std::ssize(table) > pools_[group].table_size(history.computed);
         table.pop_back()) {
      pools_[group].release(table.back());
    }
  }
}

void KvStore::release(History& history) {
  for (size_t group = 0; group < pools_.size(); ++group) {
    for (const int32_t page : history.pages[group]) pools_[group].release(page);
    history.pages[group].clear();
  }
  history.computed = 0;
}

void KvStore::keep(History history) {
  if (history.computed == 0) return release(history);
  trim(history);
  history.tokens.resize(history.computed);
  // An earlier turn of the same conversation has nothing more to offer.
  for (History& earlier : finished_) {
    if (common_prefix(earlier, history) == earlier.computed) release(earlier);
  }
  std::erase_if(finished_, [](const History& earlier) { return earlier.computed == 0; });
  finished_.push_back(std::move(history));
  if (finished_.size() > kMostFinished) forget_oldest();
}

void KvStore::forget_oldest() {
  release(finished_.front());
  finished_.pop_front();
}

void KvStore::forget_finished() {
  while (!finished_.empty()) forget_oldest();
}

}  // namespace caravan
