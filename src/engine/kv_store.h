#pragma once

#include <deque>
#include <functional>
#include <span>
#include <vector>

#include "engine/cache_group.h"

namespace caravan {

// Whether there is memory for the cache to grow from `written` pages in each group to `wanted`.
using GrowthCheck = std::function<bool(std::span<const int> written, std::span<const int> wanted)>;

// Over all cache groups.
struct PageCounts {
  int capacity = 0;
  int held = 0;    // by running sequences
  int cached = 0;  // by finished ones alone
};

enum class Room { enough, no_pages, no_memory };

// Hands out pages, shares them between histories with a common prefix, and keeps finished histories until their pages
// are needed. A shared page is copied before it is written.
class KvStore {
 public:
  KvStore(std::span<const int> windows, std::span<const int> pages, GrowthCheck may_grow = {});

  History begin(std::vector<Token> tokens) const;
  // Starts `history`, which holds no pages, from the longest prefix that a finished history or one of `running` has
  // computed. Its last token is always left to compute.
  void reuse(History& history, std::span<const History* const> running);
  // Whether all of them could hold their present tokens at once, if no batch has more than `batch_rows`.
  bool could_hold(std::span<const History* const> histories, int batch_rows) const;
  PageCounts count_pages(std::span<const History* const> running) const;
  // Gives `history` pages of its own for its next `rows` tokens, or leaves it unchanged. Finished histories give up
  // theirs before anything is refused. The last `guesses` of the rows may not come to count.
  Room extend(History& history, int rows, std::vector<PageCopy>& copies, int guesses = 0);
  // Gives up what only its checkpoints hold, in each group that may lack pages for some sequence's next `rows`.
  void spare_checkpoints(History& history, int rows);
  // Counts `rows` more tokens as computed, and lets go of the pages that have left their window.
  void advance(History& history, int rows);
  // Lets go of the pages that were given for rows which did not come to count.
  void trim(History& history);
  // Back to nothing computed.
  void release(History& history);
  void keep(History history);
  void forget_finished();

 private:
  int reusable(const History& donor, int length) const;
  Room room_for(const History& history, const Growth& growth) const;
  void forget_oldest();

  std::vector<std::unique_ptr<CacheGroup>> groups_;
  GrowthCheck may_grow_;
  std::vector<int> written_;      // for each group, the pages that a batch has touched and that so take memory
  std::deque<History> finished_;  // oldest first
};

}  // namespace caravan
