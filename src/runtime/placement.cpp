#include "runtime/placement.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <set>

#include "base/bisection.h"
#include "cluster/received_weights.h"
#include "model/shard.h"
#include "runtime/footprint.h"
#include "runtime/gpu_footprint.h"
#include "runtime/plan.h"
#include "runtime/prediction.h"
#include "runtime/shares.h"

namespace caravan {
namespace {

// Small enough for a prompt's chunks to fill a pipeline, and large enough for the kernels' full speed.
constexpr int kPipelineBatch = 64;
// Every logit of a scored row crosses the network, and lies in several buffers on its way.
constexpr int kMostScoredRows = 32;
constexpr int kMostRebalancings = 40;
// Another device must gain this much, since it is one more that can fail.
constexpr double kWorthwhile = 0.96;
// A worker's program, with its network's buffers.
constexpr uint64_t kWorkerBytes = uint64_t{24} << 20;
// The processor's time to send and receive one more message, and to round, encrypt and add its bytes.
constexpr double kSecondsPerMessage = 40e-6;
constexpr double kSecondsPerWireByte = 4e-9;
// Of a slice that a GPU's limits forbid, the next attempt keeps this much.
constexpr double kRoomBeyondLimits = 0.8;

double ratio(uint64_t part, uint64_t whole) { return static_cast<double>(part) / static_cast<double>(whole); }

// What one token costs a rank, between the points at which ranks wait for each other.
struct Effort {
  double attention = 0;
  double feed_forward = 0;
  double readout = 0;
};

class Placer {
 public:
  Placer(const Demand& demand, std::span<const Node> nodes) : demand_(demand), spec_(demand.spec), nodes_(nodes) {
    for (TensorSpec& tensor : tensor_specs(spec_)) {
      const WeightType type = demand.tensors.at(tensor.name).type;
      weights_.emplace_back(std::move(tensor), type);
    }
  }

  // Shares start from the nodes' weights, and shrink where they do not fit.
  std::optional<Placement> attempt(Split split, std::vector<int> chosen, int context, int batch) const {
    const size_t most_stages = last_stage_start(spec_) + 1;
    if (split == Split::pipeline && chosen.size() > most_stages) chosen.resize(most_stages);
    if (chosen.size() == 1) split = Split::none;
    if (split == Split::pipeline && !demand_.has_fixed_batch) batch = std::min(batch, kPipelineBatch);
    Placement placement{split, std::move(chosen)};
    placement.capacity = capacity_of(split, context, batch);
    std::vector<double> shares;
    uint64_t budgets = 0;
    for (const int node : placement.nodes) {
      shares.push_back(nodes_[node].weight);
      const DeviceFacts& facts = nodes_[node].facts;
      budgets += facts.memory_budget + (facts.gpu ? facts.gpu->memory_budget : 0);
    }
    for (int round = 0; round < kMostRebalancings; ++round) {
      placement.slices = slices_of(split, shares);
      if (fits(placement)) return predicted(std::move(placement));
      const uint64_t on_gpus = std::accumulate(placement.gpu_bytes.begin(), placement.gpu_bytes.end(), uint64_t{0});
      if (std::accumulate(placement.bytes.begin(), placement.bytes.end(), on_gpus) > budgets) break;
      for (size_t rank = 0; rank < shares.size(); ++rank) {
        if (placement.room[rank] < 1) shares[rank] *= std::min(placement.room[rank], 0.97);
      }
    }
    return std::nullopt;
  }

  Capacity capacity_of(Split split, int context, int batch) const {
    Capacity capacity = capacity_for(spec_, demand_.sequences, demand_.concurrent, demand_.scoring, context, batch);
    if (split != Split::none && demand_.scoring)
      capacity.readout_rows = std::min(capacity.readout_rows, kMostScoredRows);
    if (split == Split::tensor) capacity.lanes = 2;
    return capacity;
  }

  // Sets the placement's bytes and room.
  bool fits(Placement& placement) const {
    const size_t ranks = placement.slices.size();
    placement.bytes = placement.gpu_bytes = placement.weight_bytes = std::vector<uint64_t>(ranks);
    placement.room.assign(ranks, INFINITY);
    for (size_t rank = 0; rank < ranks; ++rank) {
      const DeviceFacts& facts = node_of(placement, rank).facts;
      facts.gpu ? size_on_gpu(placement, rank, *facts.gpu) : size_on_cpu(placement, rank, facts.threads);
      placement.bytes[rank] += network_bytes(placement, rank);
      placement.room[rank] = std::min(placement.room[rank], ratio(facts.memory_budget, placement.bytes[rank]));
    }
    return std::ranges::min(placement.room) >= 1;
  }

  // Bytes of weights, or else multiply-adds.
  Effort work_of(const Slice& slice, bool in_bytes) const {
    Effort work;
    for (const auto& [tensor, type] : weights_) {
      if (!tensor.is_matrix() || !holds(slice, spec_, tensor)) continue;
      const bool reads_out = slice.layers.end == std::ssize(spec_.layers);
      if (is_looked_up(spec_, tensor) || (tensor.role == Role::embedding && !reads_out)) continue;
      const MatrixShape shape = held_shape(slice, spec_, tensor, type);
      double amount = static_cast<double>(shape.rows) *
                      static_cast<double>(in_bytes ? row_bytes(type, shape.columns) : shape.columns);
      if (tensor.experts > 0) amount *= experts_met(spec_.layers[tensor.layer].experts, shape.members, in_bytes);
      (tensor.role == Role::embedding || tensor.role == Role::output ? work.readout
       : tensor.role < Role::feed_forward_norm                       ? work.attention
                                                                     : work.feed_forward) += amount;
    }
    return work;
  }

 private:
  const Node& node_of(const Placement& placement, size_t rank) const { return nodes_[placement.nodes[rank]]; }

  void size_on_cpu(Placement& placement, size_t rank, int threads) const {
    const Slice& slice = placement.slices[rank];
    for (const auto& [tensor, type] : weights_)
      placement.weight_bytes[rank] += resident_bytes(spec_, slice, tensor, type);
    placement.bytes[rank] = placement.weight_bytes[rank] +
                            cache_bytes(spec_, slice, demand_.kv, placement.capacity.pages) +
                            working_bytes(spec_, slice, demand_.tensors, placement.capacity, threads);
  }

  void size_on_gpu(Placement& placement, size_t rank, const GpuFacts& gpu) const {
    const GpuFootprint bytes =
        gpu_footprint(spec_, placement.slices[rank], demand_.tensors, demand_.kv, placement.capacity,
                      {gpu.binding_bytes, gpu.buffer_bytes, gpu.groups, gpu.integer_dot});
    placement.weight_bytes[rank] = bytes.weights;
    placement.gpu_bytes[rank] = bytes.on_device();
    placement.bytes[rank] = bytes.host + (gpu.shares_memory ? bytes.on_device() : 0);
    placement.room[rank] = ratio(gpu.memory_budget, bytes.on_device());
    if (!bytes.is_allowed) placement.room[rank] = std::min(placement.room[rank], kRoomBeyondLimits);
  }

  // A lone token waits for the rank that happens to hold most of its experts; a prompt evens that out.
  static double experts_met(const ExpertSpec& experts, int held, bool is_lone_token) {
    const double share = static_cast<double>(held) / experts.count;
    const double mean = experts.used * share;
    return is_lone_token ? mean + std::sqrt(mean * (1 - share)) : mean;
  }

  std::vector<Slice> slices_of(Split split, std::span<const double> shares) const {
    if (split == Split::tensor) return tensor_slices(spec_, demand_.tensors, shares);
    const Effort whole = work_of(Slice::whole(spec_), true);
    return pipeline_slices(
        spec_, shares,
        whole.readout * static_cast<double>(spec_.layers.size()) / (whole.attention + whole.feed_forward));
  }

  // Messages lie in a sender's and a receiver's buffers, in the clear and encrypted.
  uint64_t network_bytes(const Placement& placement, size_t rank) const {
    const uint64_t own = rank == 0 ? demand_.root_bytes : kWorkerBytes;
    if (placement.split == Split::none) return own;
    const Capacity& capacity = placement.capacity;
    const size_t ranks = placement.nodes.size();
    // The layers' inputs are summed as one row.
    const size_t width = placement.split == Split::tensor
                             ? std::max<size_t>(spec_.width, length_of(spec_, -1, Axis::layer_inputs))
                             : Shard::handed_floats(spec_);
    const size_t floats = capacity.batch_rows * width;
    const uint64_t rows = placement.split == Split::tensor
                              ? 6 * wire_bytes(demand_.wire, floats) + floats * sizeof(float)
                              : (3 + ranks) * floats * sizeof(float);
    const uint64_t logits = (rank == 0 ? 3 + ranks : 4) * sizeof(float) * capacity.readout_rows * spec_.vocabulary;
    const uint64_t blocks =
        rank == 0 ? (ranks + 3) * kBlockBytes : ReceivedWeights::buffer_bytes(node_of(placement, rank).facts.threads);
    return own + rows + logits + blocks;
  }

  // A link between two workers is taken to be as poor as the poorer of theirs to the root.
  Link poorest_link(const Placement& placement) const {
    Link poorest{0, INFINITY};
    for (size_t rank = 1; rank < placement.nodes.size(); ++rank) {
      const Link& link = node_of(placement, rank).link;
      poorest = {std::max(poorest.latency, link.latency), std::min(poorest.bytes_per_second, link.bytes_per_second)};
    }
    return poorest;
  }

  Placement predicted(Placement placement) const {
    Effort slowest;  // in seconds, as is the rest
    double all_stages = 0;
    double prefill = 0;
    for (size_t rank = 0; rank < placement.slices.size(); ++rank) {
      const DeviceFacts& facts = node_of(placement, rank).facts;
      const Effort bytes = work_of(placement.slices[rank], true);
      const Effort products = work_of(placement.slices[rank], false);
      slowest = {std::max(slowest.attention, bytes.attention / facts.bytes_per_second),
                 std::max(slowest.feed_forward, bytes.feed_forward / facts.bytes_per_second),
                 std::max(slowest.readout, bytes.readout / facts.bytes_per_second)};
      all_stages += (bytes.attention + bytes.feed_forward + bytes.readout) / facts.bytes_per_second;
      prefill = std::max(prefill, (products.attention + products.feed_forward) / facts.products_per_second);
    }
    placement.decode_seconds = all_stages;
    placement.prefill_seconds = prefill;
    if (placement.split == Split::tensor) {
      placement.decode_seconds = slowest.attention + slowest.feed_forward + slowest.readout;
      add_exchanges(placement);
    } else if (placement.split == Split::pipeline) {
      add_hops(placement);
    }
    return placement;
  }

  void add_exchanges(Placement& placement) const {
    const Link link = poorest_link(placement);
    const auto ranks = static_cast<double>(placement.nodes.size());
    const auto bytes = static_cast<double>(wire_bytes(demand_.wire, spec_.width));
    const double round = link.latency + (ranks - 2) * kSecondsPerMessage;
    // The latency was measured with one such message in it.
    const double direct = round + (ranks - 2) * bytes / link.bytes_per_second;
    const double scattered_bytes = 2 * (ranks - 1) / ranks * bytes;
    const double scattered = 2 * round + (scattered_bytes - bytes) / link.bytes_per_second;
    if (ranks > 2) {
      placement.scatter_above_bytes =
          static_cast<uint64_t>(round * link.bytes_per_second * ranks / ((ranks - 1) * (ranks - 2)));
    }
    const double exchanges = 2 * static_cast<double>(spec_.layers.size()) + 1;
    double handover = 0;
    for (const int node : placement.nodes) {
      if (const auto& gpu = nodes_[node].facts.gpu) handover = std::max(handover, gpu->round_trip_seconds);
    }
    placement.decode_seconds += exchanges * (std::min(direct, scattered) + handover) + 2 * link.latency;
    const double sent = exchanges * scattered_bytes;
    placement.prefill_seconds =
        std::max(placement.prefill_seconds + sent * kSecondsPerWireByte, sent / link.bytes_per_second);
  }

  void add_hops(Placement& placement) const {
    const Link link = poorest_link(placement);
    const auto stages = static_cast<double>(placement.nodes.size());
    const double transfer = static_cast<double>(Shard::handed_floats(spec_)) * sizeof(float) / link.bytes_per_second;
    placement.decode_seconds += stages * link.latency + (stages - 1) * transfer;
    const double chunks = std::max(1.0, static_cast<double>(kPredictedPromptTokens) / placement.capacity.batch_rows);
    placement.prefill_seconds = std::max(placement.prefill_seconds, transfer) * (chunks + stages - 1) / chunks;
  }

  const Demand& demand_;
  const ModelSpec& spec_;
  const std::span<const Node> nodes_;
  std::vector<std::pair<TensorSpec, WeightType>> weights_;
};

// The root with its best few workers, by speed, by nearness and by memory; the smaller teams first.
std::vector<std::vector<int>> teams_of(std::span<const Node> nodes) {
  std::set<std::vector<int>> teams = {{0}};
  const auto add_best = [&](const auto& demerit) {
    std::vector<int> order(nodes.size());
    std::iota(order.begin(), order.end(), 0);
    std::ranges::stable_sort(order.begin() + 1, order.end(), {}, [&](int node) { return demerit(nodes[node]); });
    for (auto last = order.begin() + 1; last != order.end(); ++last) {
      std::vector<int> team(order.begin(), last + 1);
      std::ranges::sort(team);
      teams.insert(std::move(team));
    }
  };
  add_best([](const Node& node) { return -node.weight; });
  add_best([](const Node& node) { return node.link.latency; });
  add_best([](const Node& node) { return -static_cast<double>(lent_bytes(node.facts)); });
  std::vector<std::vector<int>> by_size(teams.begin(), teams.end());
  std::ranges::stable_sort(by_size, {}, &std::vector<int>::size);
  return by_size;
}

}  // namespace

uint64_t lent_bytes(const DeviceFacts& facts) {
  if (!facts.gpu) return facts.memory_budget;
  return std::min(facts.gpu->memory_budget, facts.gpu->shares_memory ? facts.memory_budget : UINT64_MAX);
}

std::vector<std::vector<Node>> ways_to_lend(std::span<const Node> nodes) {
  const auto gain = [](const Node& node) {
    const DeviceFacts& facts = node.facts;
    return facts.gpu && facts.gpu->spare_cpu ? ratio(facts.memory_budget + 1, lent_bytes(facts) + 1) : 0;
  };
  std::vector<std::vector<Node>> ways = {{nodes.begin(), nodes.end()}};
  for (std::vector<Node> way = ways[0];; ways.push_back(way)) {
    Node& node = *std::ranges::max_element(way, {}, gain);
    if (gain(node) == 0) return ways;
    DeviceFacts& facts = node.facts;
    const SpareCpu cpu = *facts.gpu->spare_cpu;
    facts.reason = "the model fits, or runs faster, without the GPU";
    facts.device = fmt::format("{} in place of {}", cpu.device, facts.device);
    facts.bytes_per_second = node.weight = cpu.bytes_per_second;
    facts.products_per_second = cpu.products_per_second;
    facts.gpu.reset();
  }
}

std::optional<Placement> place(const Demand& demand, std::span<const Node> nodes, std::optional<Split> split,
                               int context, int batch) {
  const Placer placer(demand, nodes);
  const std::vector<std::vector<int>> teams = teams_of(nodes);
  if (split) return placer.attempt(*split, teams.back(), context, batch);
  std::optional<Placement> best;
  for (const std::vector<int>& team : teams) {
    for (const Split kind : {Split::pipeline, Split::tensor}) {
      std::optional<Placement> other = placer.attempt(kind, team, context, batch);
      if (other && (!best || other->decode_seconds < kWorthwhile * best->decode_seconds)) best = std::move(other);
    }
  }
  return best;
}

Placement with_longest_context(const Demand& demand, std::span<const Node> nodes, Placement placement, int wanted) {
  const Placer placer(demand, nodes);
  const int batch = placement.capacity.batch_rows;
  const auto reaches = [&](int context) {
    placement.capacity = placer.capacity_of(placement.split, context, batch);
    return placer.fits(placement);
  };
  reaches(largest_passing(placement.capacity.context, wanted, reaches));
  return placement;
}

double slowest_sublayer_seconds(const Demand& demand, const Node& node, const Placement& placement, size_t rank) {
  const Slice& slice = placement.slices[rank];
  const Placer placer(demand, {});
  const Effort bytes = placer.work_of(slice, true);
  const Effort products = placer.work_of(slice, false);
  const Capacity& capacity = placement.capacity;
  const double scores = 2.0 * capacity.context * demand.spec.layers.back().head_size * slice.parts.back().heads.size();
  // Attention runs in floats, at a quarter of the rate of bytes.
  const double layer_products = (products.attention + products.feed_forward) / slice.layers.size() + 4 * scores;
  const double layer_bytes = (bytes.attention + bytes.feed_forward) / slice.layers.size();
  const int layers = node.facts.gpu && placement.split != Split::tensor ? slice.layers.size() : 1;
  return (layers * layer_products * capacity.batch_rows + products.readout * capacity.readout_rows) /
             node.facts.products_per_second +
         (layers * layer_bytes + bytes.readout) / node.facts.bytes_per_second;
}

}  // namespace caravan
