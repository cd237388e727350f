#pragma once

namespace caravan {

// Finds how many rows of prompts a step can take and still end soon. While someone reads a stream, a step is a pause
// in it. Otherwise it only delays a newcomer or a cancellation, so it may be longer.
class Pacer {
 public:
  int prompt_rows(bool has_readers) const { return static_cast<int>(has_readers ? brisk_rows_ : calm_rows_); }
  void observe(bool had_readers, int prompt_rows, double seconds);

 private:
  double brisk_rows_ = 16;
  double calm_rows_ = 128;
  double writing_seconds_ = 0;  // of a step with no prompt in it
};

}  // namespace caravan
