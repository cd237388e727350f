#pragma once

#include <cstdint>
#include <map>

namespace caravan {

// One step in which another program took the cores should not decide anything.
inline constexpr double kMostSurprise = 1.5;
// In each step, a cost that is not being measured falls by this share, so that it is tried again in time.
inline constexpr double kHopeRate = 0.002;

// How long a step of writing takes for each count of rows. Kernels work in tiles, so the curve has stairs, and is
// measured. Its level follows the context and the machine's load apart from its shape, so old points stay comparable.
class StepCosts {
 public:
  void observe(int rows, double seconds);
  bool is_known() const { return !shape_.empty(); }
  double seconds(int rows) const { return level_ * shape_at(rows); }

 private:
  struct Point {
    double cost = 0;
    int64_t observations = 0;
    int64_t steps_unseen = 0;  // with fewer rows, since its latest
  };

  double shape_at(int rows) const;

  double level_ = 1;
  std::map<int, Point> shape_;
};

}  // namespace caravan
