#pragma once

#include <map>

namespace caravan {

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
    int observations = 0;
  };

  double shape_at(int rows) const;

  double level_ = 1;
  std::map<int, Point> shape_;
};

}  // namespace caravan
