#pragma once

// A transformer written as plainly as possible, in double precision, with no cache, pages or batches.

#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/token.h"
#include "compute/attention_signals.h"
#include "model/sources.h"
#include "support/plain_softmax.h"

namespace caravan::testing {

class Reference {
 public:
  Reference(const ModelSpec& spec, const TensorSource& source) : spec_(spec) {
    for (const auto& [name, info] : source.tensors()) weights_[name] = read_floats(source, name);
  }

  // `signals` gets those of each token.
  std::vector<float> logits(const std::vector<Token>& tokens, std::vector<AttentionSignals>* signals = nullptr) const {
    std::vector<Row> hidden;
    for (const Token token : tokens) {
      const auto row = weights_.at("token_embd.weight").begin() + token * spec_.width;
      hidden.emplace_back(row, row + spec_.width);
    }
    for (size_t layer = 0; layer < spec_.layers.size(); ++layer) {
      run_layer(layer, hidden, layer + 1 == spec_.layers.size() ? signals : nullptr);
    }
    std::vector<float> all;
    for (const Row& row : hidden) {
      for (const double logit : linear("output", norm("output_norm", row))) all.push_back(static_cast<float>(logit));
    }
    return all;
  }

 private:
  using Row = std::vector<double>;

  Row norm(const std::string& name, Row row) const {
    const double mean = std::inner_product(row.begin(), row.end(), row.begin(), 0.0) / spec_.width;
    const float* weights = weights_.at(name + ".weight").data();
    for (double& value : row) value *= *weights++ / std::sqrt(mean + spec_.norm_epsilon);
    return row;
  }

  Row linear(const std::string& name, const Row& input) const {
    const std::vector<float>& matrix = weights_.at(name + ".weight");
    const auto bias = weights_.find(name + ".bias");
    Row out(matrix.size() / input.size());
    for (size_t row = 0; row < out.size(); ++row) {
      const double start = bias == weights_.end() ? 0 : bias->second[row];
      out[row] = std::inner_product(input.data(), input.data() + input.size(), &matrix[row * input.size()], start);
    }
    return out;
  }

  Row turned(const LayerSpec& layer, size_t position, Row row) const {
    for (size_t index = 0; index < row.size(); index += 2) {
      const double exponent = static_cast<double>(index % layer.head_size) / layer.head_size;
      const double angle = static_cast<double>(position) / std::pow(spec_.ropes[layer.rope].base, exponent);
      const double first = row[index];
      row[index] = first * std::cos(angle) - row[index + 1] * std::sin(angle);
      row[index + 1] = row[index + 1] * std::cos(angle) + first * std::sin(angle);
    }
    return row;
  }

  static std::vector<PlainSoftmax> weigh(const LayerSpec& layer, const Row& query, std::span<const Row> keys) {
    if (layer.window != 0) keys = keys.last(std::min<size_t>(keys.size(), layer.window));
    std::vector<PlainSoftmax> heads;
    for (int head = 0; head < layer.heads; ++head) {
      const double* own = &query[head * layer.head_size];
      const int shared = head / layer.group() * layer.head_size;
      Row scores;
      for (const Row& key : keys) {
        scores.push_back(layer.attention_scale * std::inner_product(own, own + layer.head_size, &key[shared], 0.0));
      }
      heads.emplace_back(scores);
    }
    return heads;
  }

  static Row attend(const LayerSpec& layer, std::span<const PlainSoftmax> heads, std::span<const Row> values) {
    Row out;
    for (int head = 0; head < layer.heads; ++head) {
      const int shared = head / layer.group() * layer.head_size;
      const Row& weights = heads[head].weights;
      Row sums(layer.head_size);
      const Row* value = values.last(weights.size()).data();
      for (size_t key = 0; key < weights.size(); ++key) {
        for (int i = 0; i < layer.head_size; ++i) sums[i] += weights[key] * value[key][shared + i];
      }
      out.insert(out.end(), sums.begin(), sums.end());
    }
    return out;
  }

  static AttentionSignals signals_of(std::span<const PlainSoftmax> heads) {
    const auto mean = [&](const auto& of) {
      double sum = 0;
      for (const PlainSoftmax& head : heads) sum += of(head);
      return sum / static_cast<double>(heads.size());
    };
    const double entropy = mean([](const PlainSoftmax& head) { return head.entropy; });
    const double spread = mean([&](const PlainSoftmax& head) { return std::pow(head.entropy - entropy, 2); });
    const double strength = mean([](const PlainSoftmax& head) { return head.strength; });
    const size_t keys = heads[0].weights.size();
    double disagreement = 0;
    for (size_t key = 0; key < keys; ++key) {
      const double usual = mean([&](const PlainSoftmax& head) { return head.weights[key]; });
      disagreement += mean([&](const PlainSoftmax& head) { return std::abs(head.weights[key] - usual); });
    }
    return {static_cast<float>(entropy), static_cast<float>(spread),
            static_cast<float>(disagreement / static_cast<double>(keys)), static_cast<float>(strength)};
  }

  void run_layer(size_t index, std::vector<Row>& hidden, std::vector<AttentionSignals>* signals) const {
    const LayerSpec& layer = spec_.layers[index];
    const std::string prefix = "blk." + std::to_string(index) + ".";
    std::vector<Row> keys;
    std::vector<Row> values;
    for (Row& row : hidden) {
      const auto add = [&](const Row& update) { std::ranges::transform(row, update, row.begin(), std::plus()); };
      Row input = norm(prefix + "attn_norm", row);
      const Row query = turned(layer, keys.size(), linear(prefix + "attn_q", input));
      keys.push_back(turned(layer, keys.size(), linear(prefix + "attn_k", input)));
      values.push_back(linear(prefix + "attn_v", input));
      const std::vector<PlainSoftmax> heads = weigh(layer, query, keys);
      if (signals != nullptr) signals->push_back(signals_of(heads));
      add(linear(prefix + "attn_output", attend(layer, heads, values)));

      input = norm(prefix + "ffn_norm", row);
      Row middle = linear(prefix + "ffn_up", input);
      const Row gates = linear(prefix + "ffn_gate", input);
      for (size_t channel = 0; channel < middle.size(); ++channel) {
        middle[channel] *= gates[channel] / (1 + std::exp(-gates[channel]));
      }
      add(linear(prefix + "ffn_down", middle));
    }
  }

  ModelSpec spec_;
  std::map<std::string, std::vector<float>> weights_;
};

}  // namespace caravan::testing
