#pragma once

// Pipeline stages of tensor ranks in one process, with a thread for each rank.

#include <barrier>
#include <deque>
#include <thread>

#include "cpu/cpu_backend.h"
#include "model/executor.h"
#include "model/forward.h"

namespace caravan::testing {

class ThreadCollective final : public Collective {
 public:
  struct Shared {
    explicit Shared(size_t ranks) : partials(ranks), barrier(static_cast<ptrdiff_t>(ranks)) {}
    std::vector<std::span<float>> partials;
    std::barrier<> barrier;
  };

  ThreadCollective(Shared& shared, size_t rank) : shared_(shared), rank_(rank) {}

  void start(Backend& backend, Buffer& partial, size_t floats) override {
    started_.push_back(backend.read(partial, floats));
  }
  void finish() override {
    shared_.partials[rank_] = started_.front();
    started_.pop_front();
    shared_.barrier.arrive_and_wait();
    std::vector<float> sum(shared_.partials[rank_].size());
    for (const std::span<float> partial : shared_.partials) {
      for (size_t index = 0; index < sum.size(); ++index) sum[index] += partial[index];
    }
    shared_.barrier.arrive_and_wait();
    std::ranges::copy(sum, shared_.partials[rank_].begin());
  }

 private:
  Shared& shared_;
  size_t rank_;
  std::deque<std::span<float>> started_;
};

using Stages = std::vector<std::vector<Slice>>;

class Cluster final : public Executor {
 public:
  Cluster(const ModelSpec& spec, const TensorSource& source, const Stages& stages, const Capacity& capacity) {
    for (const std::vector<Slice>& ranks : stages) {
      stages_.emplace_back();
      for (const Slice& slice : ranks) {
        backends_.push_back(cpu::make_backend(cpu::choose_isa(), 1));
        stages_.back().push_back(std::make_unique<Shard>(*backends_.back(), spec, slice,
                                                         CutWeights(source, spec, slice), KvType::f16, capacity));
      }
    }
  }

  void submit(const Batch& batch) override {
    computed_rows += batch.tokens.size();
    copied_pages += batch.copies.size();
    std::vector<float> handed;
    for (const auto& ranks : stages_) {
      ThreadCollective::Shared shared(ranks.size());
      std::vector<std::thread> threads;
      threads.reserve(ranks.size());
      for (size_t rank = 0; rank < ranks.size(); ++rank) {
        threads.emplace_back([&, rank] {
          ThreadCollective collective(shared, rank);
          ranks[rank]->take_over(handed);
          forward(*ranks[rank], batch, collective);
        });
      }
      for (std::thread& thread : threads) thread.join();
      handed = ranks[0]->hand_over(batch.tokens.size());
    }

    logits_.clear();
    const size_t rows = batch.readout_rows();
    for (size_t row = 0; row < rows; ++row) {
      for (const auto& shard : stages_.back()) {
        const size_t width = shard->slice.vocabulary.size();
        std::ranges::copy(shard->readout(shard->lanes[0]).subspan(row * width, width), std::back_inserter(logits_));
      }
    }
    latest_logits = logits_;

    std::vector<AttentionShare> shares(batch.reads_attention() ? rows : 0);
    for (const auto& shard : stages_.back()) {
      for (size_t row = 0; row < shares.size(); ++row) shares[row] += shard->meter->shares().at(row);
    }
    attention_ = signals_of(shares);
  }
  std::span<float> next() override { return logits_; }
  std::span<const AttentionSignals> attention() const override { return attention_; }

  size_t computed_rows = 0;
  size_t copied_pages = 0;
  std::vector<float> latest_logits;  // as they were before the sampler saw them

 private:
  std::vector<std::unique_ptr<Backend>> backends_;
  std::vector<std::vector<std::unique_ptr<Shard>>> stages_;
  std::vector<float> logits_;
  std::vector<AttentionSignals> attention_;
};

}  // namespace caravan::testing
