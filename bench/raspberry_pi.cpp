#include <fmt/core.h>

#include <algorithm>
#include <vector>

#include "base/error.h"
#include "base/size.h"
#include "measure.h"
#include "runtime/model_files.h"
#include "runtime/placement.h"

namespace caravan::bench {
namespace {

constexpr int kMostBoards = 8;
constexpr int kContext = 2048;
constexpr int kBatch = 512;
constexpr uint64_t kRootBytes = uint64_t{100} << 20;

// A Raspberry Pi 5 with 8 GB. Its multiply-adds are the lower estimate in docs/arm.md, on four cores at 2.4 GHz.
const DeviceFacts kBoard{.threads = 4,
                         .memory_budget = uint64_t{7} << 30,
                         .bytes_per_second = 11.4e9,
                         .products_per_second = 17.1 * 4 * 2.4e9};
constexpr double kGigabitBytesPerSecond = 117e6;
// What a switch adds, at best and at worst.
constexpr double kSwitchSeconds[] = {0.1e-3, 0.3e-3};
// A token's sum spends 37 µs on the cable, and 95 µs in ZeroMQ.
constexpr double kMessageSeconds = 132e-6;

Placement place_on_boards(const Demand& demand, int boards, double switch_seconds) {
  std::vector<Node> nodes(boards, {kBoard, {switch_seconds + kMessageSeconds, kGigabitBytesPerSecond}, 1});
  nodes[0].link = {};
  std::optional<Placement> placement = place(demand, nodes, Split::tensor, kContext, kBatch);
  if (!placement) fail("The model does not fit on {} boards of 8 GB; choose a smaller one.", boards);
  return std::move(*placement);
}

}  // namespace

void print_raspberry_pi_predictions(const std::string& model) {
  const auto [spec, tensors] = ModelFiles(model, false).outline();
  const Demand demand{.spec = spec, .tensors = tensors, .root_bytes = kRootBytes};
  fmt::print(
      "| Raspberry Pi 5 | Predicted ms a token | Predicted tokens/s | Most memory on one |\n|---|---|---|---|\n");
  for (int boards = 1; boards <= kMostBoards; ++boards) {
    const Placement best = place_on_boards(demand, boards, kSwitchSeconds[0]);
    const double least = best.decode_seconds;
    const double most = place_on_boards(demand, boards, kSwitchSeconds[1]).decode_seconds;
    const std::string rates =
        boards == 1 ? fmt::format("{:.0f} | {:.1f}", least * 1e3, 1 / least)
                    : fmt::format("{:.0f}–{:.0f} | {:.1f}–{:.1f}", least * 1e3, most * 1e3, 1 / most, 1 / least);
    fmt::print("| {} | {} | {} |\n", boards, rates, format_size(std::ranges::max(best.bytes)));
  }
}

}  // namespace caravan::bench
