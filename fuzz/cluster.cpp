#include <deque>

#include "checking_backend.h"
#include "cluster/beacon_messages.h"
#include "cluster/blocks.h"
#include "cluster/checks.h"
#include "cluster/serve.h"
#include "cluster_session.h"
#include "targets.h"

namespace caravan::fuzz {
namespace {

constexpr size_t kMostWeights = size_t{1} << 20;

Bytes bytes_of(std::string_view text) {
  const std::span<const std::byte> bytes = std::as_bytes(std::span(text));
  return {bytes.begin(), bytes.end()};
}

bool says(std::span<const std::byte> message, Say kind) {
  return !message.empty() && static_cast<Say>(message[0]) == kind;
}

// The other members. They say the input's messages, and of their own accord answer a partial sum with the same.
class Script : public Transport {
 public:
  explicit Script(std::string_view input) {
    for (const std::string_view part : parts_of(input)) messages_.push_back(bytes_of(part));
  }

  void send(int /*member*/, std::span<const std::byte> message) override {
    if (says(message, Say::partial)) answers_.emplace_back(message.begin(), message.end());
  }
  Delivery receive(int member) override {
    const bool speaks = answers_.empty() || (!messages_.empty() && says(messages_.front(), Say::partial));
    std::deque<Bytes>& queue = speaks ? messages_ : answers_;
    if (queue.empty()) throw MemberLost(member, "it has no more to say");
    Delivery delivery{member == kAnyone ? 1 : member, std::move(queue.front())};
    queue.pop_front();
    return delivery;
  }
  void dismiss(int /*member*/) override {}
  // A worker catches every exception and comes here. Thrown again, one that is not ours ends the run.
  void abandon(int /*blamed_member*/, const std::string& /*cause*/) override {
    if (const std::exception_ptr cause = std::current_exception()) succeeds([&] { std::rethrow_exception(cause); });
  }

 protected:
  std::deque<Bytes> messages_;
  std::deque<Bytes> answers_;
};

// A worker's root and its device. No fuzzer would find the hashes of the blocks, so it puts in those of zeros.
class Surroundings final : public Script, public Lender {
 public:
  using Script::Script;

  void send(int member, std::span<const std::byte> message) override {
    Script::send(member, message);
    if (!says(message, Say::block)) return;
    answers_.push_back(packed(Say::block, Bytes(block_bytes_.at(Unpacker(message.subspan(1)).next<uint64_t>()))));
  }

  DeviceFacts describe(const Sample& sample) override { return {.name = std::string(type_info(sample.type).name)}; }

  std::unique_ptr<Backend> open_backend(const Assignment& assignment) override {
    const ModelSpec& spec = assignment.spec;
    size_t values = 0;
    for (const TensorSpec& tensor : tensor_specs(spec)) {
      if (!holds(assignment.slice, spec, tensor)) continue;
      values += held_floats(assignment.slice, spec, tensor) * std::max(1, tensor.experts);
      if (values > kMostWeights) fail("there is no memory for the weights");
    }
    std::vector<Digest> hashes;
    for (const Block& block : BlockTable(spec, assignment.slice, assignment.types).blocks) {
      static std::map<size_t, Digest> of_zeros;
      if (!of_zeros.contains(block.bytes)) of_zeros[block.bytes] = sha256(Bytes(block.bytes));
      hashes.push_back(of_zeros[block.bytes]);
      block_bytes_.push_back(block.bytes);
    }
    const_cast<Assignment&>(assignment).blocks = hashes;
    return std::make_unique<CheckingBackend>();
  }

 private:
  std::vector<size_t> block_bytes_;
};

void be_worker(std::string_view input) {
  static const Folder no_blocks("");
  Surroundings surroundings(input);
  surroundings.block_folder = no_blocks.path() / "blocks";
  note_refusal(serve(surroundings, surroundings));
}

void be_root(std::string_view input) {
  static const ModelSpec spec = testing::tiny_spec({0});
  static const testing::RandomSource source(spec, WeightType::f32);
  Script script(input);
  CheckingBackend backend;
  const Delivery facts = script.receive(1);
  check(opened(facts, Say::describe).next<DeviceFacts>());
  Team team(script, backend, spec, source, halved(spec, Split::tensor), [](auto&&...) { return Hashes(); });
  team.submit(sample_batch(spec, 2));
  team.next();
}

// With a good signature and without.
void hear_beacon(std::string_view input) {
  Bytes datagram = bytes_of(input);
  require(!read_question({}, datagram) && !read_answer({}, datagram), "an unsigned datagram is ignored");
  const Digest signature = hmac_sha256(Digest{}, datagram);
  datagram.insert(datagram.end(), signature.begin(), signature.end());
  require(succeeds([&] { read_question({}, datagram), read_answer({}, datagram); }), "no datagram ends a search");
}

}  // namespace

void cluster(std::string_view input) {
  const auto listener = static_cast<Listener>(take_choice(input, static_cast<size_t>(Listener::count)));
  if (listener == Listener::worker) be_worker(input);
  if (listener == Listener::root) succeeds([&] { be_root(input); });
  if (listener == Listener::beacon) hear_beacon(input);
}

}  // namespace caravan::fuzz
