#include <cmath>
#include <numeric>

#include "cpu/device.h"

namespace caravan::testing {
namespace {

constexpr int kTokens = 53;
constexpr float kEpsilon = 1e-5F;

double logistic(double x) { return 1 / (1 + std::exp(-x)); }

struct Inputs {
  Inputs(std::mt19937& random, const CacheShape& cache_shape)
      : shape(cache_shape),
        heads(shape.kv_heads * shape.delta.group),
        values(heads * shape.delta.value_size),
        width(2 * shape.kv_heads * shape.head_size + values),
        inputs(random_floats(random, kTokens * width, 1)),
        gates(random_floats(random, kTokens * values, 1)),
        strengths(random_floats(random, kTokens * heads, 2)),
        decays(random_floats(random, kTokens * heads, 2)),
        taps(random_floats(random, shape.delta.taps * width, 0.7F)),
        bias(random_floats(random, heads, 1)),
        norm(random_floats(random, shape.delta.value_size, 0.2F, 1)) {
    // From a long memory to almost none.
    for (int head = 0; head < heads; ++head) rates.push_back(-0.002F * std::pow(9.0F, static_cast<float>(head % 6)));
  }

  std::vector<double> convolved(int token, int first, int count, bool is_unit) const {
    std::vector<double> result(count);
    for (int index = 0; index < count; ++index) {
      for (int back = 0; back < std::min(shape.delta.taps, token + 1); ++back) {
        result[index] += inputs[(token - back) * width + first + index] *
                         taps[(shape.delta.taps - 1 - back) * width + first + index];
      }
      result[index] *= logistic(result[index]);
    }
    const double length = std::sqrt(std::inner_product(result.begin(), result.end(), result.begin(), 1e-6));
    for (double& value : result) value /= is_unit ? length : 1;
    return result;
  }

  // Token by token, as DeltaRule defines it.
  void run_plainly(int head, std::vector<float>& out) const {
    const int size = shape.head_size;
    const int count = shape.delta.value_size;
    std::vector<std::vector<double>> columns(count, std::vector<double>(size));
    for (int token = 0; token < kTokens; ++token) {
      const std::vector<double> query = convolved(token, head % shape.kv_heads * size, size, true);
      const std::vector<double> key = convolved(token, (shape.kv_heads + head % shape.kv_heads) * size, size, true);
      std::vector<double> result = convolved(token, width - values + head * count, count, false);
      const double kept = std::exp(rates[head] * std::log1p(std::exp(decays[token * heads + head] + bias[head])));
      for (int index = 0; index < count; ++index) {
        std::vector<double>& column = columns[index];
        const double recalled = kept * std::inner_product(key.begin(), key.end(), column.begin(), 0.0);
        const double change = (result[index] - recalled) * logistic(strengths[token * heads + head]);
        for (int row = 0; row < size; ++row) column[row] = column[row] * kept + key[row] * change;
        result[index] = std::inner_product(query.begin(), query.end(), column.begin(), 0.0) / std::sqrt(size);
      }
      const double root =
          std::sqrt(std::inner_product(result.begin(), result.end(), result.begin(), 0.0) / count + kEpsilon);
      for (int index = 0; index < count; ++index) {
        const int place = token * values + head * count + index;
        out[place] = static_cast<float>(result[index] / root * norm[index] * gates[place] * logistic(gates[place]));
      }
    }
  }

  std::vector<float> run(Device device, int step, const std::vector<int32_t>& pages) const {
    const std::unique_ptr<Cache> cache = device.backend->make_cache(shape, 4);
    const DeltaRule rule{&device.buffer(inputs), &device.buffer(gates), &device.buffer(strengths),
                         &device.buffer(decays), &device.buffer(taps),  &device.buffer(rates),
                         &device.buffer(bias),   &device.buffer(norm),  kEpsilon};
    Buffer& out = device.output(gates.size());
    for (int first = 0; first < kTokens; first += step) {
      const Run runs[] = {{first, std::min(step, kTokens - first), first, pages}};
      device.backend->recur(*cache, runs, rule, out);
    }
    return device.read(out, gates.size());
  }

  CacheShape shape;
  int heads;
  int values;
  int width;
  std::vector<float> inputs, gates, strengths, decays, taps, bias, norm, rates;
};

class DeltaRules : public EveryIsa {};

TEST_P(DeltaRules, MatchTheRecurrenceAndGiveTheSameBitsInAnySteps) {
  for (const CacheShape& shape : {CacheShape{{}, 2, 64, {3, 64, 4}}, CacheShape{{}, 6, 19, {1, 37, 2}}}) {
    const Inputs inputs(random, shape);
    std::vector<float> expected(inputs.gates.size());
    for (int head = 0; head < inputs.heads; ++head) inputs.run_plainly(head, expected);
    const std::vector<float> whole = inputs.run({GetParam(), 1}, kTokens, {0, 0, 0, 0});
    EXPECT_LT(largest_difference(whole, expected), 2e-4F);
    for (const int step : {1, 5, 16}) EXPECT_TRUE(same_bits(inputs.run({GetParam(), 2}, step, {3, 1, 1, 2}), whole));
  }
}

TEST_P(DeltaRules, EveryActivationFollowsItsFormula) {
  using enum Activation;
  const std::pair<Activation, double (*)(double, double)> formulas[] = {
      {silu, [](double gate, double value) { return gate * logistic(gate) * value; }},
      {exact_gelu, [](double gate, double value) { return gate * std::erfc(-gate / std::sqrt(2)) / 2 * value; }},
      {sigmoid, [](double gate, double value) { return logistic(gate) * value; }},
      {clamped_silu, [](double gate, double value) {
         return std::min(gate, 7.0) * logistic(1.702 * std::min(gate, 7.0)) * (std::clamp(value, -7.0, 7.0) + 1);
       }}};
  constexpr int kWidth = 203;
  const std::vector<float> gates = random_floats(random, kWidth, 5);
  const std::vector<float> values = random_floats(random, kWidth, 5);
  for (const auto& [activation, formula] : formulas) {
    Device device(GetParam(), 1);
    Buffer& out = device.output(kWidth);
    device.backend->gate({activation, &device.buffer(gates), kWidth, &device.buffer(values), kWidth}, out, 1, kWidth);
    std::vector<float> expected(kWidth);
    std::ranges::transform(gates, values, expected.begin(), formula);
    EXPECT_LT(largest_difference(device.read(out, kWidth), expected), 1e-4F);
  }
}

INSTANTIATE_TEST_SUITE_P(Isas, DeltaRules, ::testing::ValuesIn(cpu::usable_isas()), EveryIsa::name);

}  // namespace
}  // namespace caravan::testing
