#pragma once

#include <functional>

#include "base/stopwatch.h"
#include "runtime/cluster_plan.h"
#include "runtime/cluster_use.h"

namespace caravan {

// Runs a model on a cluster. When a worker is lost it plans again with the rest, and throws Moved.
class ClusterExecutor final : public Executor {
 public:
  // Gathers the workers and plans. Throws, with the figures, if the model does not fit.
  ClusterExecutor(ModelFacts model, Wishes wishes);
  ~ClusterExecutor() override;

  // Until `load`, this only says how the weights must be prepared.
  const ClusterPlan& plan() const { return plan_; }
  const Crew& crew() const { return crew_; }
  // Empty while the model is on none.
  std::vector<DeviceUse> devices() const;
  const Traffic& traffic() const { return traffic_; }

  // `weights` has the plan's types, and is kept for when the model has to move. `stamp` changes when they do.
  void load(std::unique_ptr<TensorSource> weights, std::string stamp);

  int depth() const override { return team_ ? team_->depth() : 1; }
  void prepare() override;
  void submit(const Batch& batch) override;
  std::span<float> next() override;
  std::span<const AttentionSignals> attention() const override;

 private:
  void gather_and_plan(bool is_first);
  void form_team();
  void note_loss(const MemberLost& lost);
  void disband();
  void until_nobody_is_lost(const std::function<void()>& attempt);
  void assemble();
  template <class Call>
  auto recovering(const Call& call);

  ModelFacts model_;
  Wishes wishes_;
  const Sample sample_;
  Recruiter recruiter_;
  Traffic traffic_;
  Crew crew_;
  ClusterPlan plan_;
  std::unique_ptr<TensorSource> weights_;
  std::string stamp_;
  bool trusts_hashes_ = true;  // not after a loading that failed, in case they were the cause
  std::unique_ptr<Backend> backend_;
  std::optional<Team> team_;

  size_t most_nodes_ = 0;
  int longest_sequence_ = 0;
  // The addresses of the workers lost in this request, and of those lost twice, which are not called for a while. A
  // first loss may have been another's fault.
  std::vector<std::string> suspects_;
  std::vector<std::string> shunned_;
  Stopwatch since_loss_;
};

}  // namespace caravan
