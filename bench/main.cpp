#include <fmt/core.h>

#include <cstdlib>
#include <exception>
#include <string_view>

#include "measure.h"

int main(int count, char** arguments) {
  const std::string_view command = count == 3 ? arguments[1] : "";
  const int threads = count == 3 ? std::atoi(arguments[2]) : 0;
  if (threads < 1 || (command != "limits" && command != "experts")) {
    fmt::print(stderr, "Usage: caravan-measure limits|experts THREADS\n");
    return 2;
  }
  try {
    command == "limits" ? caravan::bench::print_limits(threads) : caravan::bench::print_expert_shapes(threads);
  } catch (const std::exception& error) {
    fmt::print(stderr, "{}\n", error.what());
    return 1;
  }
}
