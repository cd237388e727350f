#include "runtime/cluster_executor.h"

#include <algorithm>
#include <utility>

#include "base/encoding.h"
#include "base/log.h"
#include "base/size.h"
#include "runtime/cluster_records.h"

namespace caravan {
namespace {

constexpr double kShunSeconds = 60;

class CountingTransport final : public Transport {
 public:
  CountingTransport(std::unique_ptr<Transport> inner, Traffic& traffic) : inner_(std::move(inner)), traffic_(traffic) {}

  void send(int member, std::span<const std::byte> message) override {
    const Stopwatch clock;
    inner_->send(member, message);
    traffic_.sent_bytes += message.size();
    traffic_.seconds += clock.seconds();
  }
  Delivery receive(int member) override {
    const Stopwatch clock;
    Delivery delivery = inner_->receive(member);
    traffic_.received_bytes += delivery.bytes.size();
    traffic_.seconds += clock.seconds();
    return delivery;
  }
  void note_progress() override { inner_->note_progress(); }
  void watch(int member, double seconds) override { inner_->watch(member, seconds); }
  void dismiss(int member) override { inner_->dismiss(member); }
  void abandon(int blamed_member, const std::string& cause) override { inner_->abandon(blamed_member, cause); }

 private:
  std::unique_ptr<Transport> inner_;
  Traffic& traffic_;
};

}  // namespace

ClusterExecutor::ClusterExecutor(ModelFacts model, Wishes wishes)
    : model_(std::move(model)),
      wishes_(std::move(wishes)),
      sample_(sample_for(model_, wishes_)),
      recruiter_(wishes_.options) {
  until_nobody_is_lost([&] { gather_and_plan(true); });
}

ClusterExecutor::~ClusterExecutor() { disband(); }

std::vector<DeviceUse> ClusterExecutor::devices() const {
  return team_ ? device_uses(crew_, *plan_.placement) : std::vector<DeviceUse>();
}

void ClusterExecutor::disband() {
  team_.reset();
  backend_.reset();
  crew_.transport.reset();
}

void ClusterExecutor::note_loss(const MemberLost& lost) {
  std::string_view cause = lost.what();
  if (cause.ends_with('.')) cause.remove_suffix(1);
  const DeviceFacts& facts = crew_.nodes[lost.member].facts;
  log_info("lost {}{}: {}. Planning again.", crew_.label(lost.member), facts.gpu ? ", on " + facts.device : "", cause);
  const std::string& address = crew_.addresses[lost.member];
  (std::ranges::count(suspects_, address) == 0 ? suspects_ : shunned_).push_back(address);
  since_loss_ = {};
  disband();
}

// Each worker can be lost twice at most, so this ends.
void ClusterExecutor::until_nobody_is_lost(const std::function<void()>& attempt) {
  while (true) {
    try {
      return attempt();
    } catch (const MemberLost& lost) {
      note_loss(lost);
    } catch (...) {
      disband();
      suspects_.clear();
      shunned_.clear();
      throw;
    }
  }
}

void ClusterExecutor::gather_and_plan(bool is_first) {
  recruiter_.gather(crew_, sample_, shunned_);
  most_nodes_ = std::max(most_nodes_, crew_.nodes.size() + crew_.absent.size());
  plan_ = make_cluster_plan(model_, wishes_, sample_, crew_, is_first, 2 * longest_sequence_);
  if (!plan_.placement) {
    fail("{}{}", is_first ? "" : "A worker is missing, and the rest cannot go on until it is back. ",
         why_it_does_not_fit(crew_, plan_, wishes_));
  }
  for (const std::string& line : placement_text(crew_, *plan_.placement)) log_info("{}", line);
  for (int node = 1; node < std::ssize(crew_.nodes); ++node) {
    if (std::ranges::count(plan_.placement->nodes, node) == 0) crew_.transport->dismiss(node);
  }
}

void ClusterExecutor::form_team() {
  const Placement& placement = *plan_.placement;
  Formation formation{placement.split, {}, plan_.wire, placement.scatter_above_bytes};
  for (const int node : placement.nodes) formation.ranks.push_back({node, crew_.addresses[node]});
  crew_.transport = std::make_unique<CountingTransport>(std::move(crew_.transport), traffic_);
  Lineup lineup{formation, placement.slices, plan_.plan.kv, placement.capacity};
  for (size_t rank = 0; rank < placement.nodes.size(); ++rank) {
    if (crew_.nodes[placement.nodes[rank]].facts.gpu) lineup.gpu_ranks.insert(rank);
  }
  backend_ = recruiter_.own_device().open(model_.spec, lineup.slices[0], plan_.plan.tensors, lineup.kv, lineup.capacity,
                                          lineup.gpu_ranks.contains(0));
  if (placement.split != Split::none) log_info("Loading; workers are sent the weights that they have not stored.");
  team_.emplace(*crew_.transport, *backend_, model_.spec, *weights_, std::move(lineup),
                remembered_hashes(stamp_, std::exchange(trusts_hashes_, false)));
  trusts_hashes_ = true;
  release_freed_memory();
  for (size_t rank = 1; rank < placement.nodes.size(); ++rank) {
    const int node = placement.nodes[rank];
    crew_.transport->watch(node, plan_.stuck_seconds[rank]);
    const LoadReport& report = team_->reports()[rank];
    if (report.received_bytes > 0)
      log_info("sent {} of weights to {}", format_size(report.received_bytes), crew_.label(node));
    if (!report.storing_fault.empty()) {
      log_info("{} runs without storing all of its weights, so they will be sent again: {}", crew_.label(node),
               printable(report.storing_fault, 300));
    }
  }
}

void ClusterExecutor::load(std::unique_ptr<TensorSource> weights, std::string stamp) {
  stamp_ = std::move(stamp);
  weights_ = std::move(weights);
  // The types are settled now, wherever the model moves.
  model_.stored = plan_.plan.tensors;
  wishes_.picks_mix = false;
  wishes_.mix.reset();
  assemble();
}

// With the crew that is held, or else a new one.
void ClusterExecutor::assemble() {
  until_nobody_is_lost([&] {
    if (!crew_.transport) gather_and_plan(false);
    form_team();
  });
}

template <class Call>
auto ClusterExecutor::recovering(const Call& call) {
  try {
    if (team_) return call();
  } catch (const MemberLost& lost) {
    note_loss(lost);
  } catch (...) {
    disband();
    throw;
  }
  assemble();
  throw Moved(plan_.plan.capacity);
}

void ClusterExecutor::prepare() {
  suspects_.clear();
  if (since_loss_.seconds() > kShunSeconds) shunned_.clear();
  if (team_ && crew_.nodes.size() < most_nodes_ && recruiter_.sees_another(crew_, shunned_)) {
    log_info("A worker is back. Planning again.");
    disband();
  }
  // One that left while nothing was running shows here.
  recovering([&] { crew_.transport->note_progress(); });
}

void ClusterExecutor::submit(const Batch& batch) {
  for (const BatchSequence& sequence : batch.sequences) {
    longest_sequence_ = std::max(longest_sequence_, sequence.first_position + sequence.rows);
  }
  recovering([&] { team_->submit(batch); });
}

std::span<float> ClusterExecutor::next() {
  return recovering([&] { return team_->next(); });
}

std::span<const AttentionSignals> ClusterExecutor::attention() const {
  return team_ ? team_->attention() : std::span<const AttentionSignals>();
}

}  // namespace caravan
