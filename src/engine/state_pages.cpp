#include "engine/state_pages.h"

#include <utility>

namespace caravan::states {
namespace {

// The chunk whose page holds the state after so many tokens; -1 for none.
int chunk_after(int length) { return (length + kChunkTokens - 1) / kChunkTokens - 1; }

bool is_checkpoint(const History& history, int chunk) {
  return std::ranges::count(history.checkpoints, chunk, chunk_after) > 0;
}

bool starts_new_page(const History& history, const Growth& growth, int chunk) {
  return chunk == 0 || chunk * kChunkTokens >= history.computed + growth.rows - growth.guesses ||
         (growth.leaves_checkpoints && is_checkpoint(history, chunk - 1));
}

}  // namespace

void want_checkpoint(History& history, int length) {
  if (length > 0 && !is_checkpoint(history, chunk_after(length))) history.checkpoints.push_back(length);
}

int reusable(const PageTable& donor, int length) {
  int chunk = chunk_after(length);
  while (chunk >= 0 && donor[chunk] == kNoPage) --chunk;
  return std::min(length, (chunk + 1) * kChunkTokens);
}

PageTable share(PagePool& pool, const PageTable& donor, int length) {
  PageTable table(chunk_after(length) + 1, kNoPage);
  const int live = chunk_after(length);
  const auto first = std::ranges::find_if(donor, [](int32_t page) { return page != kNoPage; }) - donor.begin();
  for (const int chunk : {live, static_cast<int>(first), chunk_after(reusable(donor, live * kChunkTokens))}) {
    if (chunk >= 0 && table[chunk] == kNoPage) pool.retain(table[chunk] = donor[chunk]);
  }
  return table;
}

int new_pages(const History& history, const Growth& growth) {
  int count = 0;
  for (int chunk = chunk_after(history.computed) + 1; chunk <= chunk_after(history.computed + growth.rows); ++chunk) {
    if (starts_new_page(history, growth, chunk)) ++count;
  }
  return count;
}

void extend(PagePool& pool, PageTable& table, const History& history, const Growth& growth) {
  for (int chunk = static_cast<int>(table.size()); chunk <= chunk_after(history.computed + growth.rows); ++chunk) {
    const bool is_new = starts_new_page(history, growth, chunk);
    const int32_t page = is_new ? pool.allocate() : table.back();
    if (!is_new) pool.retain(page);
    table.push_back(page);
  }
}

void advance(PagePool& pool, PageTable& table, const History& history, int earlier) {
  for (int chunk = std::max(0, chunk_after(earlier)); chunk < chunk_after(history.computed); ++chunk) {
    if (table[chunk] == table[chunk + 1] || !is_checkpoint(history, chunk))
      pool.release(std::exchange(table[chunk], kNoPage));
  }
}

}  // namespace caravan::states
