// Linked in place of runtime/devices.cpp, this makes caravan-emulated: the same commands, on a slower device and link.
// docs/cluster-performance.md lists its variables.

#include <sched.h>

#include <algorithm>
#include <chrono>
#include <cmath>
#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <numeric>
#include <set>
#include <thread>

#include "base/environment.h"
#include "base/error.h"
#include "cpu/cpu_backend.h"
#include "runtime/devices.h"

namespace caravan {
namespace {

using Clock = std::chrono::steady_clock;  // the same in every process of one machine
using Seconds = std::chrono::duration<double>;

constexpr Clock::duration kMostCarried = std::chrono::milliseconds(1);
constexpr Clock::duration kStallCheck = std::chrono::milliseconds(10);

// 0 if it is not set.
double number(const char* name) {
  const std::string text = variable({name});
  char* end = nullptr;
  const double value = std::strtod(text.c_str(), &end);
  if (*end != '\0' || !std::isfinite(value) || value < 0)
    fail("{} is '{}', and must be a number, 0 or more", name, text);
  return value;
}

Clock::duration ticks(double seconds) { return std::chrono::duration_cast<Clock::duration>(Seconds(seconds)); }

// A sleep ends some 100 µs late, so each one is shortened by what the earlier ones overslept.
class Sleeper {
 public:
  void sleep_until(Clock::time_point deadline) {
    if (Clock::now() >= deadline) return;
    deadline -= overslept_;
    std::this_thread::sleep_until(deadline);
    overslept_ = std::min(Clock::now() - deadline, kMostCarried);
  }

 private:
  Clock::duration overslept_{};
};

// Whether this thread runs only while no other wants its core.
void give_way([[maybe_unused]] bool gives) {
#ifdef SCHED_IDLE
  const sched_param priority{};
  if (sched_setscheduler(0, gives ? SCHED_IDLE : SCHED_OTHER, &priority) == 0) return;
#endif
  fail("CARAVAN_EMULATE_SHARED_CORE needs Linux and root");
}

// Of one member.
size_t bytes_of(const Matrix& matrix) {
  return static_cast<size_t>(matrix.shape.rows) * row_bytes(matrix.shape.type, matrix.shape.columns);
}

size_t bytes_of(const FeedForward& weights) {
  return bytes_of(*weights.gate.matrix) + (weights.up.matrix != nullptr ? bytes_of(*weights.up.matrix) : 0) +
         bytes_of(*weights.down);
}

class PacedBackend final : public Backend {
 public:
  explicit PacedBackend(std::unique_ptr<Backend> real) : real_(std::move(real)) {}

  std::unique_ptr<Buffer> make_buffer(size_t floats) override { return real_->make_buffer(floats); }
  std::unique_ptr<Matrix> make_matrix(const MatrixShape& shape, const RowReader& rows) override {
    return real_->make_matrix(shape, rows);
  }
  std::unique_ptr<Matrix> make_streamed_matrix(const MatrixShape& shape, RowReader rows) override {
    return real_->make_streamed_matrix(shape, std::move(rows));
  }
  // A back end that measures the speed of matrices makes no cache.
  std::unique_ptr<Cache> make_cache(const CacheShape& shape, int pages) override {
    if (hidden_pace_ > 0) pace_ = hidden_pace_;
    return real_->make_cache(shape, pages);
  }

  void project(const Input& input, std::span<const Projection> projections) override {
    size_t bytes = 0;
    for (const Projection& projection : projections) bytes += bytes_of(*projection.weights.matrix);
    const Clock::time_point start = begin();
    real_->project(input, projections);
    end(start, input, bytes);
  }
  void feed_forward(const Input& input, const FeedForward& weights, Buffer& out) override {
    const Clock::time_point start = begin();
    real_->feed_forward(input, weights, out);
    end(start, input, bytes_of(weights));
  }
  void mix_experts(const Input& input, const Routing& routing, const FeedForward& experts, Buffer& out) override {
    const Clock::time_point start = begin();
    const size_t chosen = pace_ > 0 ? count_chosen(input, routing, experts.down->shape.members) : 0;
    real_->mix_experts(input, routing, experts, out);
    end(start, input, bytes_of(*routing.router) + chosen * bytes_of(experts));
  }

  void write(Buffer& buffer, std::span<const float> values) override { real_->write(buffer, values); }
  std::span<float> read(Buffer& buffer, size_t floats) override { return real_->read(buffer, floats); }
  void embed(const Matrix& table, Token first_token, std::span<const Token> tokens, Buffer& out) override {
    real_->embed(table, first_token, tokens, out);
  }
  void rotate(const Heads& heads, int rows, const Turns& turns) override { real_->rotate(heads, rows, turns); }
  void store(Cache& cache, std::span<const Run> runs, const Buffer& keys, const Buffer& values) override {
    real_->store(cache, runs, keys, values);
  }
  void attend(const Cache& cache, std::span<const Run> runs, const AttentionShape& shape, const Buffer& queries,
              Buffer& out) override {
    real_->attend(cache, runs, shape, queries, out);
  }
  void weigh(const Cache& cache, std::span<const Run> runs, const AttentionShape& shape, const Buffer& queries,
             Buffer& weights, Buffer& summaries) override {
    real_->weigh(cache, runs, shape, queries, weights, summaries);
  }
  void recur(Cache& cache, std::span<const Run> runs, const DeltaRule& rule, Buffer& out) override {
    real_->recur(cache, runs, rule, out);
  }
  void normalize(Buffer& values, const Norm& norm, int rows, int width) override {
    real_->normalize(values, norm, rows, width);
  }
  void gate(const Gating& gating, Buffer& out, int rows, int width) override { real_->gate(gating, out, rows, width); }
  void copy(const Buffer& from, Buffer& to, size_t floats) override { real_->copy(from, to, floats); }
  void copy_page(Cache& cache, int from, int to) override { real_->copy_page(cache, from, to); }
  void add(Buffer& sum, const Update& update, int rows, int width) override { real_->add(sum, update, rows, width); }
  void scale(Buffer& values, size_t floats, float factor, float cap) override {
    real_->scale(values, floats, factor, cap);
  }
  void keep_rows(Buffer& buffer, std::span<const int> rows, int width) override {
    real_->keep_rows(buffer, rows, width);
  }

 private:
  Clock::time_point begin() const {
    while (!stall_file_.empty() && std::filesystem::exists(stall_file_)) std::this_thread::sleep_for(kStallCheck);
    const Clock::time_point start = Clock::now();
    // Or a node that wakes would wait for milliseconds, behind its neighbour's arithmetic.
    if (shares_core_) give_way(true);
    return start;
  }

  void end(Clock::time_point start, const Input& input, size_t bytes) {
    if (shares_core_) give_way(false);
    if (pace_ > 0 && input.rows > 0) sleeper_.sleep_until(start + ticks(static_cast<double>(bytes) / (pace_ * 1e9)));
  }

  // How many of the `held` experts any row goes to. The real back end does not tell, so the router runs twice.
  size_t count_chosen(const Input& input, const Routing& routing, int held) {
    const size_t experts = routing.router->shape.rows;
    const size_t floats = input.rows * experts;
    if (floats == 0) return 0;
    if (floats > score_floats_) scores_ = real_->make_buffer(score_floats_ = floats);
    const Projection router[] = {{{routing.router}, scores_.get()}};
    real_->project(input, router);
    const std::span<const float> scores = real_->read(*scores_, floats);

    std::set<int> chosen;
    std::vector<int> order(experts);
    for (size_t first = 0; first < floats; first += experts) {
      std::iota(order.begin(), order.end(), 0);
      std::ranges::stable_sort(order, std::greater(), [&](int expert) { return scores[first + expert]; });
      chosen.insert(order.begin(), order.begin() + routing.used);
    }
    return std::distance(chosen.lower_bound(routing.first_expert), chosen.lower_bound(routing.first_expert + held));
  }

  const std::unique_ptr<Backend> real_;
  double pace_ = number("CARAVAN_EMULATE_PACE");  // GB/s
  const double hidden_pace_ = number("CARAVAN_EMULATE_HIDDEN_PACE");
  const bool shares_core_ = number("CARAVAN_EMULATE_SHARED_CORE") > 0;
  const std::filesystem::path stall_file_ = variable({"CARAVAN_EMULATE_STALL"});
  Sleeper sleeper_;
  std::unique_ptr<Buffer> scores_;
  size_t score_floats_ = 0;
};

// A message ends with the time at which it was sent. The delay comes on top of what the real transport takes.
class DelayedTransport final : public Transport {
 public:
  DelayedTransport(std::unique_ptr<Transport> real, Clock::duration delay) : real_(std::move(real)), delay_(delay) {}

  void send(int member, std::span<const std::byte> message) override {
    const Clock::time_point now = Clock::now();
    Bytes stamped(message.size() + sizeof now);
    std::ranges::copy(message, stamped.begin());
    std::memcpy(&stamped[message.size()], &now, sizeof now);
    real_->send(member, stamped);
  }

  Delivery receive(int member) override {
    const Clock::time_point asked = Clock::now();
    Delivery delivery = real_->receive(member);
    const Clock::time_point taken = Clock::now();
    Clock::time_point sent;
    const size_t size = delivery.bytes.size() - std::min(delivery.bytes.size(), sizeof sent);
    if (size > 0) std::memcpy(&sent, &delivery.bytes[size], sizeof sent);
    if (size == 0 || sent > taken) {
      throw MemberLost(delivery.member, "it is not caravan-emulated with CARAVAN_EMULATE_DELAY_MS, on this machine");
    }
    delivery.bytes.resize(size);
    // Nobody saw when an earlier message came. It is taken to have been as long on its way as the latest awaited one.
    if (sent >= asked) transit_ = taken - sent;
    sleeper_.sleep_until(std::min(taken, sent + transit_) + delay_);
    return delivery;
  }

  void link_workers(int own_member, std::span<const Contact> workers) override {
    real_->link_workers(own_member, workers);
  }
  void note_progress() override { real_->note_progress(); }
  void watch(int member, double seconds) override { real_->watch(member, seconds); }
  void dismiss(int member) override { real_->dismiss(member); }
  void abandon(int blamed_member, const std::string& cause) override { real_->abandon(blamed_member, cause); }

 private:
  const std::unique_ptr<Transport> real_;
  const Clock::duration delay_;
  Clock::duration transit_{};
  Sleeper sleeper_;
};

}  // namespace

std::unique_ptr<Backend> open_backend(const cpu::Isa& isa, int threads, size_t weight_bytes) {
  return std::make_unique<PacedBackend>(cpu::make_backend(isa, threads, weight_bytes));
}

std::unique_ptr<Transport> in_use(std::unique_ptr<Transport> transport) {
  const double milliseconds = number("CARAVAN_EMULATE_DELAY_MS");
  if (milliseconds == 0) return transport;
  return std::make_unique<DelayedTransport>(std::move(transport), ticks(milliseconds / 1000));
}

}  // namespace caravan
