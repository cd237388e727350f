#pragma once

#include <memory>
#include <span>

#include "engine/history.h"
#include "engine/page_pool.h"

namespace caravan {

// A chat's next prompt often parts from this one in its last few tokens, where the template opens the reply.
inline constexpr int kOpeningTokens = 8;
// A checkpoint is left where sequences part, if that spares a third one this many tokens.
inline constexpr int kWorthACheckpoint = 32;

// The next rows of a history.
struct Growth {
  int rows = 0;
  int guesses = 0;  // the last of the rows
  bool leaves_checkpoints = false;
};

// One cache group's pages, and the rule by which a history's table takes and leaves them.
class CacheGroup {
 public:
  CacheGroup(size_t index, int pages) : pool(pages), index_(index) {}
  virtual ~CacheGroup() = default;

  PageTable& table(History& history) const { return history.pages[index_]; }
  const PageTable& table(const History& history) const { return history.pages[index_]; }

  virtual int table_size(int tokens) const = 0;
  // The longest prefix, up to `length`, from which the donor's pages let another go on.
  virtual int reusable(const History& donor, int length) const = 0;
  // Gives `history` the donor's pages for what it counts as computed.
  virtual void share(History& history, const History& donor) = 0;
  // Whether all of them could hold their present tokens at once, if no batch has more than `batch_rows`.
  virtual bool could_hold(std::span<const History* const> histories, int batch_rows) const = 0;

  // Whether the next row goes into the last page that it has.
  virtual bool writes_last_page(const History& history) const = 0;
  virtual int new_pages(const History& history, const Growth& growth) const = 0;
  // For any history that leaves one checkpoint at most.
  virtual int most_new_pages(int rows) const = 0;
  // The pool must have the new pages.
  virtual void extend(History& history, const Growth& growth) = 0;
  // `history.computed` has just grown from `earlier`. Lets go of what neither it nor a checkpoint needs.
  virtual void advance(History& history, int earlier) = 0;
  // The place in its table before which only checkpoints hold pages.
  virtual int first_in_use(const History& history) const = 0;

  PagePool pool;

 private:
  size_t index_;
};

// Keys and values. With a `window` of 0, all stay.
std::unique_ptr<CacheGroup> key_pages(size_t index, int pages, int window);
// Recurrent states.
std::unique_ptr<CacheGroup> state_pages(size_t index, int pages);

}  // namespace caravan
