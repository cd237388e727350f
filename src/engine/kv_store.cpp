#include "engine/kv_store.h"

#include <algorithm>
#include <utility>

#include "model/spec.h"

namespace caravan {
namespace {

// Every new sequence is compared with each of them.
constexpr size_t kMostFinished = 64;

bool must_copy(const CacheGroup& group, const History& history) {
  return group.writes_last_page(history) && group.pool.is_shared(group.table(history).back());
}

}  // namespace

KvStore::KvStore(std::span<const int> windows, std::span<const int> pages, GrowthCheck may_grow)
    : may_grow_(std::move(may_grow)), written_(windows.size()) {
  for (size_t index = 0; index < windows.size(); ++index) {
    groups_.push_back(windows[index] == kRecurrent ? state_pages(index, pages[index])
                                                   : key_pages(index, pages[index], windows[index]));
  }
}

History KvStore::begin(std::vector<Token> tokens) const {
  History history{std::move(tokens), 0, std::vector<PageTable>(groups_.size())};
  history.want_checkpoint(history.pending() - kOpeningTokens);
  return history;
}

int KvStore::reusable(const History& donor, int length) const {
  for (int tried = 0; tried != length;) {
    tried = length;
    for (const auto& group : groups_) length = group->reusable(donor, length);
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
  if (longest_shared >= length + kWorthACheckpoint) history.want_checkpoint(longest_shared);
  if (best == nullptr) return;

  history.computed = length;
  for (const auto& group : groups_) group->share(history, *best);
}

bool KvStore::could_hold(std::span<const History* const> histories, int batch_rows) const {
  return std::ranges::all_of(groups_, [&](const auto& group) { return group->could_hold(histories, batch_rows); });
}

PageCounts KvStore::count_pages(std::span<const History* const> running) const {
  PageCounts counts;
  for (const auto& group : groups_) {
    const PagePool& pool = group->pool;
    // Whatever is in use and is not the cache's alone counts as held, so that a leak would show.
    std::vector<bool> is_cached(pool.touched_after(0));
    const auto mark = [&](const History& history, bool value) {
      for (const int32_t page : group->table(history)) {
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

Room KvStore::room_for(const History& history, const Growth& growth) const {
  std::vector<int> wanted;
  bool grows = false;
  for (const auto& group : groups_) {
    const int needed = group->new_pages(history, growth) + (must_copy(*group, history) ? 1 : 0);
    if (group->pool.available() < needed) return Room::no_pages;
    wanted.push_back(group->pool.touched_after(needed));
    grows = grows || wanted.back() > group->pool.touched_after(0);
  }
  return grows && may_grow_ && !may_grow_(written_, wanted) ? Room::no_memory : Room::enough;
}

Room KvStore::extend(History& history, int rows, std::vector<PageCopy>& copies, int guesses) {
  Growth growth{rows, guesses, true};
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
  for (size_t index = 0; index < groups_.size(); ++index) {
    CacheGroup& group = *groups_[index];
    if (must_copy(group, history)) {
      int32_t& last = group.table(history).back();
      const int32_t shared = std::exchange(last, group.pool.allocate());
      copies.push_back({static_cast<int>(index), shared, last});
      group.pool.release(shared);
    }
    group.extend(history, growth);
  }
  return Room::enough;
}

void KvStore::spare_checkpoints(History& history, int rows) {
  for (const auto& group : groups_) {
    // A copy of a shared page, and the new ones.
    if (group->pool.available() >= 1 + group->most_new_pages(rows)) continue;
    for (int index = 0; index < group->first_in_use(history); ++index) {
      group->pool.release(std::exchange(group->table(history)[index], kNoPage));
    }
  }
}

void KvStore::advance(History& history, int rows) {
  history.computed += rows;
  for (size_t index = 0; index < groups_.size(); ++index) {
    written_[index] = groups_[index]->pool.touched_after(0);
    groups_[index]->advance(history, history.computed - rows);
  }
}

void KvStore::trim(History& history) {
  for (const auto& group : groups_) {
    PageTable& table = group->table(history);
    for (; std::ssize(table) > group->table_size(history.computed); table.pop_back()) group->pool.release(table.back());
  }
}

void KvStore::release(History& history) {
  for (const auto& group : groups_) {
    for (const int32_t page : group->table(history)) group->pool.release(page);
    group->table(history).clear();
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
