#include "runtime/cluster_plan.h"

#include <algorithm>
#include <numeric>

#include "base/log.h"
#include "base/size.h"
#include "model/tensor_totals.h"
#include "runtime/cluster_records.h"
#include "runtime/plan_text.h"

namespace caravan {
namespace {

// A sublayer may take this long, and so many times its prediction, before its worker counts as stuck.
constexpr double kStuckSeconds = 10;
constexpr double kStuckFactor = 20;
// A GPU's driver compiles each shader at its first use.
constexpr double kCompilingSeconds = 20;

std::optional<Split> named_split(const LoadOptions& options) {
  if (options.split == "auto") return std::nullopt;
  return options.split == "tensor" ? Split::tensor : Split::pipeline;
}

std::string share_text(const Placement& placement, size_t rank) {
  const Range layers = placement.slices[rank].layers;
  const auto all = std::accumulate(placement.weight_bytes.begin(), placement.weight_bytes.end(), 0.0);
  if (placement.split == Split::pipeline) return fmt::format("layers {} to {}", layers.begin + 1, layers.end);
  return fmt::format("{:.0f}% of the weights", 100 * static_cast<double>(placement.weight_bytes[rank]) / all);
}

std::string use_text(const DeviceFacts& facts, const Placement& placement, size_t rank) {
  if (facts.gpu) return fmt::format("{} of {}", format_size(placement.gpu_bytes[rank]), memory_text(facts));
  return fmt::format("{} of {}", format_size(placement.bytes[rank]), format_size(facts.memory_budget));
}

ClusterPlan plan_for_nodes(const ModelFacts& model, const Wishes& wishes, std::span<Node> nodes, int needed_context) {
  const LoadOptions& options = wishes.options;
  ClusterPlan cluster;
  // A block of the wire must not hold two tokens' values, or a token's result would depend on its batch.
  cluster.wire = options.wire == "f32" || std::gcd(model.spec.width, model.spec.layer_input_size) % kWireBlock != 0
                     ? Wire::f32
                     : Wire::q8_0;
  const auto demand_of = [&](const Plan& plan) {
    return Demand{model.spec,
                  plan.tensors,
                  plan.kv,
                  cluster.wire,
                  plan.bytes.program + plan.bytes.loading,
                  options.sequences,
                  options.scoring,
                  options.batch.has_value(),
                  options.readout_rows()};
  };
  const std::vector<std::vector<Node>> ways = ways_to_lend(nodes);
  const auto placed = [&](const Plan& plan, std::span<const Node> way) {
    return place(demand_of(plan), way, named_split(options), plan.capacity.context, plan.capacity.batch_rows);
  };

  // Shares are chosen for a comfortable context. For the longest, memory and not speed would set them.
  const int wanted = wanted_context(model.spec, options);
  Wishes modest = wishes;
  modest.options.expected_tokens =
      options.expected_tokens > 0 ? wanted : std::min(wanted, std::max(needed_context, kComfortableContext));
  modest.options.from_disk = false;
  const Machine root{.usable_cores = nodes[0].facts.threads, .memory_budget = nodes[0].facts.memory_budget};
  cluster.plan = make_plan(model, root, modest, [&](const Plan& plan) {
    return std::ranges::any_of(ways, [&](const auto& way) { return placed(plan, way).has_value(); });
  });
  std::optional<Placement> placement;
  for (const std::vector<Node>& way : ways) {
    std::optional<Placement> other = placed(cluster.plan, way);
    if (placement && (!other || other->decode_seconds >= placement->decode_seconds)) continue;
    placement = std::move(other);
    std::ranges::copy(way, nodes.begin());
  }
  if (!placement) return cluster;

  const Demand demand = demand_of(cluster.plan);
  cluster.placement = with_longest_context(demand, nodes, *placement, wanted);
  cluster.plan.capacity = cluster.placement->capacity;
  for (size_t rank = 0; rank < placement->nodes.size(); ++rank) {
    const Node& node = nodes[placement->nodes[rank]];
    const double predicted = slowest_sublayer_seconds(demand, node, *cluster.placement, rank);
    cluster.stuck_seconds.push_back(kStuckSeconds + kStuckFactor * predicted +
                                    (node.facts.gpu ? kCompilingSeconds : 0));
  }
  return cluster;
}

void report_absentees(const Crew& crew, const Wishes& wishes, bool are_needed) {
  const LoadOptions& options = wishes.options;
  const bool is_fatal = are_needed && named_split(options);
  for (const Answer& worker : crew.absent) {
    if (is_fatal && (options.workers != "auto" || crew.nodes.size() == 1)) {
      fail("--split {} uses every worker, and {} cannot be used: {}. With --split auto, the others would go on.",
           options.split, worker.address.text(), worker.reason);
    }
    log_info("The worker at {} is left out: {}.", worker.address.text(), worker.reason);
  }
  if (crew.nodes.size() > 1 || !crew.absent.empty() || options.workers != "auto") return;
  constexpr std::string_view kNone =
      "No worker answered the beacons. Start `caravan worker` on another device; `caravan cluster status` says more.";
  if (is_fatal) fail("{}", kNone);
  log_info("{}", kNone);
}

}  // namespace

std::string_view name_of(Split split) {
  return split == Split::none ? "none" : split == Split::tensor ? "tensor" : "pipeline";
}

Sample sample_for(const ModelFacts& model, const Wishes& wishes) {
  const Plan plan = make_plan(model, {}, wishes, [](const Plan&) { return true; });
  return {main_type(plan.tensors), stored_bytes(plan.tensors)};
}

ClusterPlan make_cluster_plan(const ModelFacts& model, const Wishes& wishes, const Sample& sample, Crew& crew,
                              bool needs_every_worker, int needed_context) {
  report_absentees(crew, wishes, needs_every_worker);
  set_steady_weights(crew.nodes, sample);
  return plan_for_nodes(model, wishes, crew.nodes, needed_context);
}

std::vector<std::string> placement_text(const Crew& crew, const Placement& placement) {
  const std::string choice =
      placement.split == Split::none
          ? "this device alone"
          : fmt::format("{} split over {} devices", name_of(placement.split), placement.nodes.size());
  std::vector<std::string> lines = {
      fmt::format("cluster: {}; predicted decode {:.1f} tokens/s, prefill {:.1f} tokens/s", choice,
                  1 / placement.decode_seconds, 1 / placement.prefill_seconds)};
  for (size_t index = 0; index < crew.nodes.size(); ++index) {
    const Node& node = crew.nodes[index];
    const size_t rank = std::ranges::find(placement.nodes, index) - placement.nodes.begin();
    const std::string part =
        rank == placement.nodes.size()
            ? fmt::format("left out: with its speed, its link and {} it would not help", memory_text(node.facts))
            : fmt::format("{}, {}", share_text(placement, rank), use_text(node.facts, placement, rank));
    const std::string link = index == 0 ? "" : fmt::format(", {:.2f} ms away", node.link.latency * 1e3);
    lines.push_back(fmt::format("  {}: {}; {}, {:.1f} GB/s{}", crew.label(index), part, node.facts.device,
                                node.facts.bytes_per_second / 1e9, link));
  }
  return lines;
}

std::vector<DeviceUse> device_uses(const Crew& crew, const Placement& placement) {
  std::vector<DeviceUse> uses;
  for (size_t rank = 0; rank < placement.nodes.size(); ++rank) {
    const auto& [facts, link, weight] = crew.nodes[placement.nodes[rank]];
    uses.push_back({facts.name, crew.addresses[placement.nodes[rank]], facts.device, share_text(placement, rank),
                    placement.bytes[rank], facts.memory_budget, facts.bytes_per_second, link.latency});
  }
  return uses;
}

std::string why_it_does_not_fit(const Crew& crew, const ClusterPlan& nearest, const Wishes& wishes) {
  std::string budgets;
  uint64_t total = 0;
  for (size_t node = 0; node < crew.nodes.size(); ++node) {
    const DeviceFacts& facts = crew.nodes[node].facts;
    budgets += fmt::format("{}{} {}", node == 0 ? "" : ", ", crew.label(node),
                           facts.gpu ? memory_text(facts) : format_size(facts.memory_budget));
    total += lent_bytes(facts);
  }
  const Plan& plan = nearest.plan;
  return fmt::format(
      "The model does not fit in the cluster's memory. It needs {} for weights in {} and {} for a context of {} "
      "tokens, "
      "and each device its working memory; there is {} ({}). Add a worker, raise a --max-memory, shorten --context, or "
      "choose a smaller model or type.{}",
      format_size(plan.bytes.weights), type_name(plan), format_size(plan.bytes.cache), plan.capacity.context,
      format_size(total), budgets,
      named_split(wishes.options) ? " A named split needs room on every device, and --split auto does not." : "");
}

}  // namespace caravan
