#include "runtime/trial.h"

#include <cmath>

#include "base/log.h"
#include "runtime/devices.h"
#include "runtime/open_gpu.h"
#include "runtime/timing.h"

namespace caravan {
namespace {

// More than a page, and than any kernel for few rows takes.
constexpr int kCheckedTokens = 72;
constexpr int kCheckedVocabulary = 256;

constexpr int kPilotRows = 32;
constexpr int kPromptRows = 128;
// A larger model is tried only if the smaller one's rate would run it in this time.
constexpr double kLongestStep = 0.15;
constexpr double kLongestPrompt = 0.6;

// A quantized product rounds its inputs to 8 bits, so the last bit of a sum can tip one of them.
double error_limit(WeightType type) { return is_quantized(type) ? 0.08 : 0.01; }

std::vector<float> logits_in_batches(MadeUpModel& model, std::initializer_list<int> batches) {
  std::vector<float> logits;
  int position = 0;
  for (const int rows : batches) {
    const std::span<const float> more = model.run(position, rows, rows);
    logits.insert(logits.end(), more.begin(), more.end());
    position += rows;
  }
  return logits;
}

WeightType encodable(WeightType type) {
  using enum WeightType;
  if (type == q4_1 || type == iq4_nl || type == mxfp4) return q4_0;
  return type == q2_k || type == q3_k || type == iq4_xs ? q4_k : type;
}

// With one row, the prompt's rate is left as it is.
void time_shape(const BackendOpener& device, const MadeUpShape& shape, int rows, double patience, Pace& pace) {
  MadeUpModel model(shape, {.context = rows, .batch_rows = rows, .readout_rows = rows}, device);
  // Without their logits, the last layer would skip the rows.
  if (rows > 1) {
    pace.products_per_second =
        static_cast<double>(shape.weights()) * rows / warm_seconds([&] { model.run(0, rows, rows); }, patience);
  }
  pace.bytes_per_second = static_cast<double>(shape.bytes()) / warm_seconds([&] { model.run(0, 1, 1); }, patience);
}

}  // namespace

BackendOpener cpu_opener(const cpu::Isa& isa, int threads) {
  return [=](const Workload& /*workload*/, size_t weight_bytes) { return open_backend(isa, threads, weight_bytes); };
}

BackendOpener gpu_opener(const vulkan::Gpu& gpu, int threads) {
  return [backend = std::shared_ptr<Backend>(open_gpu(gpu, {}, threads))](const Workload& /*workload*/,
                                                                          size_t /*weight_bytes*/) { return backend; };
}

double relative_error(std::span<const float> expected, std::span<const float> found, size_t row_size) {
  double worst = 0;
  for (size_t start = 0; start < expected.size(); start += row_size) {
    double squares = 0;
    double squared_errors = 0;
    for (size_t index = start; index < start + row_size; ++index) {
      squares += std::pow(expected[index], 2);
      squared_errors += std::pow(expected[index] - found[index], 2);
    }
    if (std::isnan(squared_errors)) return INFINITY;
    if (squared_errors > 0) worst = std::max(worst, std::sqrt(squared_errors / squares));
  }
  return worst;
}

std::string check_device(const BackendOpener& device, const BackendOpener& reference, WeightType type) {
  const MadeUpShape shape{2, 256, 512, kCheckedVocabulary, type};
  const Capacity capacity{.context = kCheckedTokens, .batch_rows = kCheckedTokens, .readout_rows = kCheckedTokens};
  MadeUpModel trusted(shape, capacity, reference);
  MadeUpModel tried(shape, capacity, device);
  // In pieces first, so that no page holds what an earlier run stored.
  const std::vector<float> pieces = logits_in_batches(tried, {1, 3, kCheckedTokens - 5, 1});
  const double error = relative_error(logits_in_batches(trusted, {kCheckedTokens}), pieces, kCheckedVocabulary);
  const std::string_view name = type_info(type).name;
  log_detail("check: with {} weights, the logits differ from the CPU's by {:.2g}%", name, 100 * error);
  if (std::isinf(error)) return fmt::format("with {} weights its logits are not numbers", name);
  if (error > error_limit(type)) {
    return fmt::format("with {} weights its logits differ from the CPU's by {:.3g}%", name, 100 * error);
  }
  if (logits_in_batches(tried, {kCheckedTokens}) != pieces) {
    return fmt::format("with {} weights its logits depend on the size of the batch", name);
  }
  return "";
}

Pace time_device(const BackendOpener& device, WeightType type, uint64_t most_bytes) {
  Pace pace;
  time_shape(device, {1, 512, 2048, 256, encodable(type)}, kPilotRows, kSecondsPerMeasure / 8, pace);

  MadeUpShape shape{1, 2048, 8192, 256, encodable(type)};
  const auto affordable_layers = [&] {
    const auto bytes = static_cast<double>(std::min(most_bytes, kTimedBytes));
    return static_cast<int>(std::min(bytes, kLongestStep * pace.bytes_per_second) / static_cast<double>(shape.bytes()));
  };
  if (affordable_layers() == 0) return pace;
  const bool affords_prompt =
      static_cast<double>(shape.weights()) * kPromptRows <= kLongestPrompt * pace.products_per_second;
  time_shape(device, shape, affords_prompt ? kPromptRows : 1, kSecondsPerMeasure / 2, pace);

  shape.layers = affordable_layers();
  if (shape.layers > 1) time_shape(device, shape, 1, kSecondsPerMeasure, pace);
  return pace;
}

double time_round_trip(const BackendOpener& device) {
  const std::vector<float> row(2048, 1);
  const std::shared_ptr<Backend> backend = device({.read_floats = row.size()}, 0);
  const std::unique_ptr<Buffer> buffer = backend->make_buffer(row.size());
  const auto trip = [&] {
    backend->write(*buffer, row);
    backend->read(*buffer, row.size());
  };
  return warm_seconds(trip, kSecondsPerMeasure / 8);
}

}  // namespace caravan
