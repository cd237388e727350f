#pragma once

// The page table of a recurrent cache group. A sequence carries one page on from chunk to chunk. It takes a new one,
// and leaves the old behind, only at a checkpoint or where the next chunk starts with a guess.

#include "engine/history.h"
#include "engine/page_pool.h"

namespace caravan::states {

// The next rows of a history.
struct Growth {
  int rows = 0;
  int guesses = 0;  // the last of the rows
  bool leaves_checkpoints = false;
};

void want_checkpoint(History& history, int length);
// The longest prefix, up to `length`, whose state the table holds.
int reusable(const PageTable& donor, int length);
// That state, with the donor's first and last checkpoints before it.
PageTable share(PagePool& pool, const PageTable& donor, int length);

int new_pages(const History& history, const Growth& growth);
void extend(PagePool& pool, PageTable& table, const History& history, const Growth& growth);
// `history.computed` has just grown from `earlier`.
void advance(PagePool& pool, PageTable& table, const History& history, int earlier);

}  // namespace caravan::states
