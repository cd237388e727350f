#pragma once

#include <memory>
#include <optional>
#include <string>

#include "base/error.h"
#include "cpu/isa.h"
#include "model/executor.h"
#include "runtime/plan.h"

namespace caravan {

// The GPU could not take its part of a model, or failed its first step. The message is the cause alone.
class GpuFailure : public Error {
 public:
  explicit GpuFailure(const Error& cause);

  // The cause, and what the user can do.
  std::string advice() const;

 private:
  bool lacks_memory_;
};

// Carries out a plan on this machine: on its CPU, on a GPU, or on both in turn.
class LocalPipeline final : public Executor {
 public:
  // Throws GpuFailure, among others.
  LocalPipeline(const ModelSpec& spec, const Plan& plan, const cpu::Isa& isa, std::unique_ptr<TensorSource> weights);

  void submit(const Batch& batch) override;
  std::span<float> next() override;
  std::span<const AttentionSignals> attention() const override { return executor_->attention(); }

  // A step failed on a plan with a GPU, whose state is then unknown. Only a new pipeline can go on.
  bool is_broken() const { return is_broken_; }

 private:
  struct Stage {
    std::unique_ptr<Backend> backend;
    std::optional<Shard> shard;
  };

  void load_gpu(const ModelSpec& spec, const Plan& plan);
  [[noreturn]] void give_up(const Error& error);

  std::unique_ptr<TensorSource> weights_;  // only while a shard reads from it
  Stage gpu_;
  Stage cpu_;
  std::optional<LocalExecutor> executor_;
  bool is_broken_ = false;
};

}  // namespace caravan
