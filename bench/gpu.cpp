// caravan-gpu checks and times every Vulkan device, and prints a report in Markdown. It needs no model.

#include <fmt/core.h>

#include <cstdio>
#include <exception>
#include <string_view>

#include "base/error.h"
#include "base/machine.h"
#include "base/size.h"
#include "runtime/open_gpu.h"
#include "runtime/timing.h"
#include "runtime/trial.h"
#include "support/random_weights.h"

namespace caravan::bench {
namespace {

using vulkan::Counters;
using vulkan::Gpu;

struct Size {
  const char* name;
  MadeUpShape shape;
  int prompt_tokens;
  int steps;
  uint64_t swept_bytes;
  double seconds;  // for each figure
};

constexpr Size kFull = {"Llama 3.2 1B's shape", {16, 2048, 8192, 128256}, 512, 64, uint64_t{1} << 30, 2};
constexpr Size kTiny = {"A tiny shape, which fits in caches", {2, 256, 512, 1024}, 40, 4, uint64_t{8} << 20, 0.05};
constexpr uint64_t kLargestSweptBuffer = uint64_t{128} << 20;
constexpr int kProductRows = 96;
constexpr int kProductColumns = 512;
constexpr int kManyTokens = 40;
constexpr double kMostProductError = 1e-3;

struct Host {
  Machine machine = probe_machine();
  cpu::Isa isa = cpu::choose_isa();
  int threads = machine.usable_cores;
  BackendOpener open = cpu_opener(isa, threads);
};

std::vector<float> product(Backend& backend, WeightType type, int tokens) {
  std::mt19937 random(1);
  const std::vector<std::byte> blocks = testing::random_blocks(random, type, size_t{kProductRows} * kProductColumns);
  const auto matrix =
      backend.make_matrix({type, kProductRows, kProductColumns}, [&](int, int first_row, std::span<std::byte> out) {
        std::copy_n(&blocks[first_row * row_bytes(type, kProductColumns)], out.size(), out.begin());
      });
  const size_t rows = tokens;
  const auto input = backend.make_buffer(rows * kProductColumns);
  const auto output = backend.make_buffer(rows * kProductRows);
  backend.write(*input, testing::random_floats(random, rows * kProductColumns));
  const Projection projection[] = {{{matrix.get()}, output.get()}};
  backend.project({input.get(), tokens}, projection);
  const std::span<const float> result = backend.read(*output, rows * kProductRows);
  return {result.begin(), result.end()};
}

bool check_types(const BackendOpener& device, const Host& host) {
  const std::shared_ptr<Backend> tried = device({}, 0);
  const std::shared_ptr<Backend> trusted = host.open({}, 0);
  fmt::print("| Weights | Error against the CPU, 1 token | {} tokens | Check |\n|---|---|---|---|\n", kManyTokens);
  bool all_pass = true;
  for (const TypeInfo& info : kWeightTypes) {
    const std::vector<float> expected = product(*trusted, info.type, kManyTokens);
    const std::vector<float> one = product(*tried, info.type, 1);
    const std::vector<float> many = product(*tried, info.type, kManyTokens);
    const double errors[] = {relative_error(std::span(expected).first(kProductRows), one, kProductRows),
                             relative_error(expected, many, kProductRows)};
    const std::string_view verdict = std::max(errors[0], errors[1]) > kMostProductError ? "FAILED"
                                     : !std::equal(one.begin(), one.end(), many.begin())
                                         ? "FAILED: depends on the batch"
                                         : "passed";
    fmt::print("| {} | {:.1e} | {:.1e} | {} |\n", info.name, errors[0], errors[1], verdict);
    all_pass = all_pass && verdict == "passed";
  }
  return all_pass;
}

bool check_gpu(const Gpu& gpu, const Host& host) {
  const BackendOpener device = gpu_opener(gpu, host.threads);
  const bool types_pass = check_types(device, host);
  const std::string fault = check_device(device, host.open, WeightType::q4_0);
  fmt::print("\nA whole model against the CPU: {}.\n", fault.empty() ? "passed" : "FAILED: " + fault);
  return types_pass && fault.empty();
}

double measure_bandwidth(const Gpu& gpu, const Host& host, const Size& size) {
  const uint64_t most =
      std::min(size.swept_bytes, (gpu.shares_memory ? host.machine.memory_budget : gpu.free_bytes) / 2);
  const uint64_t each = std::min({most, kLargestSweptBuffer, gpu.limits.binding_bytes});
  const std::unique_ptr<vulkan::GpuBackend> backend = open_gpu(gpu, {}, host.threads);
  // Memory that was never written, or holds only zeros, may be read without being touched.
  std::mt19937 random(1);
  const std::vector<float> values = testing::random_floats(random, each / sizeof(float));
  std::vector<std::unique_ptr<Buffer>> buffers(most / each);
  for (std::unique_ptr<Buffer>& buffer : buffers) {
    buffer = backend->make_buffer(values.size());
    backend->write(*buffer, values);
    backend->read(*buffer, 0);
  }
  const auto sweep_all = [&] {
    for (const auto& buffer : buffers) backend->sweep(*buffer);
    backend->read(*buffers[0], 0);
  };
  return static_cast<double>(buffers.size() * each) / warm_seconds(sweep_all, size.seconds);
}

// Tokens a second.
struct Rates {
  double prefill = 0;
  double decode = 0;
};

Capacity capacity_for(const Size& size) { return {size.prompt_tokens, size.prompt_tokens, 1}; }

Rates time_model(MadeUpModel& model, const Size& size) {
  const auto decode = [&] {
    for (int step = 0; step < size.steps; ++step) model.run(step, 1, 1);
  };
  return {size.prompt_tokens / warm_seconds([&] { model.run(0, size.prompt_tokens, 1); }, size.seconds),
          size.steps / warm_seconds(decode, size.seconds)};
}

void print_rates(std::string_view device, const Rates& rates, const Size& size, double bandwidth) {
  const double bytes_per_second = rates.decode * static_cast<double>(size.shape.bytes());
  fmt::print("| {} | {:.1f} | {:.1f} | {:.3g} | {} |\n", device, rates.prefill, rates.decode, bytes_per_second / 1e9,
             bandwidth > 0 ? fmt::format("{:.1f}%", 100 * bytes_per_second / bandwidth) : "");
}

void print_step(MadeUpModel& model, const vulkan::GpuBackend& backend, const Size& size) {
  const Counters before = backend.counters();
  model.run(size.steps, 1, 1);
  const Counters after = backend.counters();
  const auto grown = [&](uint64_t Counters::*counter) { return after.*counter - before.*counter; };
  fmt::print(
      "\n| Submissions | Allocations | Dispatches | Weights read | Bytes copied back |\n|---|---|---|---|---|\n");
  fmt::print("| {} | {} | {} | {:.2f} times | {} |\n", grown(&Counters::submissions), grown(&Counters::allocations),
             grown(&Counters::dispatches),
             static_cast<double>(grown(&Counters::weight_bytes)) / static_cast<double>(size.shape.bytes()),
             grown(&Counters::downloaded_bytes));
}

void time_gpu(const Gpu& gpu, const Host& host, const Size& size) {
  const double bandwidth = measure_bandwidth(gpu, host, size);
  fmt::print("\nMemory bandwidth, measured: {:.3g} GB/s.\n\n{}: {} of Q4_0 weights.\n\n", bandwidth / 1e9, size.name,
             format_size(size.shape.bytes()));
  fmt::print("| Device | Prefill of {}, tokens/s | Decode of {}, tokens/s | GB/s | Share of the bandwidth |\n",
             size.prompt_tokens, size.steps);
  fmt::print("|---|---|---|---|---|\n");
  {
    MadeUpModel model(size.shape, capacity_for(size), host.open);
    print_rates("cpu", time_model(model, size), size, 0);
  }
  const vulkan::GpuBackend* backend = nullptr;
  MadeUpModel model(size.shape, capacity_for(size), [&](const Workload& workload, size_t /*weight_bytes*/) {
    std::unique_ptr<vulkan::GpuBackend> opened = open_gpu(gpu, workload, host.threads);
    backend = opened.get();
    return opened;
  });
  print_rates(fmt::format("vulkan:{}", gpu.index), time_model(model, size), size, bandwidth);
  fmt::print("\nOne step of decoding:\n");
  print_step(model, *backend, size);
}

bool report(const Gpu& gpu, const Host& host, const Size* size) {
  const bool is_software = gpu.kind == vulkan::GpuKind::software;
  fmt::print("\n## vulkan:{}: {}\n\n", gpu.index, gpu.name);
  if (is_software) fmt::print("**A software rasterizer, which runs on the CPU: these are no GPU's figures.**\n\n");
  fmt::print("{}; {} of {} memory; subgroups of {}; {}integer dot products.\n\n", gpu.driver,
             format_size(gpu.memory_bytes), gpu.shares_memory ? "shared" : "its own", gpu.subgroup_size,
             gpu.limits.integer_dot ? "" : "no ");
  try {
    if (!gpu.unfit.empty()) fail("it cannot be used: {}.", gpu.unfit);
    // The speed of wrong results is of no use.
    if (!check_gpu(gpu, host)) return false;
    time_gpu(gpu, host, size != nullptr ? *size : is_software ? kTiny : kFull);
    return true;
  } catch (const Error& error) {
    fmt::print("\nFAILED: {}\n", error.what());
    return false;
  }
}

}  // namespace
}  // namespace caravan::bench

int main(int count, char** arguments) {
  using namespace caravan::bench;
  const std::string_view name = count == 3 && std::string_view(arguments[1]) == "--size" ? arguments[2] : "";
  const Size* size = name == "1b" ? &kFull : name == "tiny" ? &kTiny : nullptr;
  if (count > 1 && size == nullptr) {
    fmt::print(stderr, "Usage: caravan-gpu [--size 1b|tiny]; the default is 1b, or tiny on a software rasterizer\n");
    return 2;
  }
  // What was printed must outlive a driver's crash.
  std::setvbuf(stdout, nullptr, _IOLBF, 0);
  try {
    const std::vector<Gpu> gpus = caravan::vulkan::find_gpus();
    const Host host;
    fmt::print("# Caravan's GPU report\n\nCPU: {}, {}, {} threads.\n", host.machine.cpu_name, host.isa.name,
               host.threads);
    bool all_pass = true;
    for (const Gpu& gpu : gpus) all_pass = report(gpu, host, size) && all_pass;
    return all_pass ? 0 : 1;
  } catch (const std::exception& error) {
    fmt::print(stderr, "Nothing could be measured: {}\n", error.what());
    return 1;
  }
}
