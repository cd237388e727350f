#include <fmt/core.h>

#include <cstdlib>
#include <exception>
#include <string_view>

#include "measure.h"

int main(int count, char** arguments) {
  const std::string_view command = count == 3 ? arguments[1] : "";
  const int depth = count == 4 && std::string_view(arguments[1]) == "sampler" ? std::atoi(arguments[3]) : 0;
  const int threads = count == 3 ? std::atoi(arguments[2]) : 0;
  if (depth < 1 && command != "pi" && command != "constraints" &&
      (threads < 1 || (command != "limits" && command != "matrices"))) {
    fmt::print(stderr,
               "Usage: caravan-measure limits|matrices THREADS, caravan-measure pi|constraints MODEL, or "
               "caravan-measure sampler MODEL DEPTH\n");
    return 2;
  }
  try {
    if (depth > 0) {
      caravan::bench::print_sampler_costs(arguments[2], depth);
      return 0;
    }
    if (command == "pi") {
      caravan::bench::print_raspberry_pi_predictions(arguments[2]);
      return 0;
    }
    if (command == "constraints") {
      caravan::bench::print_constraint_costs(arguments[2]);
      return 0;
    }
    if (command == "matrices") {
      caravan::bench::print_matrix_tables(threads);
      return 0;
    }
    const caravan::bench::Limits limits = caravan::bench::measure_limits(threads);
    fmt::print("{{\"bytes_per_second\": {:.0f}, \"products_per_second\": {:.0f}}}\n", limits.bytes_per_second,
               limits.products_per_second);
  } catch (const std::exception& error) {
    fmt::print(stderr, "{}\n", error.what());
    return 1;
  }
}
