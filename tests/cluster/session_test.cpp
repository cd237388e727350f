// Whole sessions in one process, over loopback.

#include <gmock/gmock.h>
#include <zmq.h>

#include <future>

#include "base/scratch.h"
#include "cluster/home_transport.h"
#include "cluster/serve.h"
#include "cluster/team.h"
#include "cpu/cpu_backend.h"
#include "engine/engine.h"
#include "support/signals.h"
#include "support/tiny_model.h"

namespace caravan::testing {
namespace {

using ::testing::HasSubstr;
using Slices = std::vector<Slice>;

Slice part(Range heads, Range channels, Range vocabulary) {
  return {{0, 3}, std::vector<LayerSlice>(3, {heads, channels}), vocabulary};
}

class TestLender final : public Lender {
 public:
  DeviceFacts describe(const Sample& /*sample*/) override { return {}; }
  std::unique_ptr<Backend> open_backend(const Assignment& /*assignment*/) override {
    return cpu::make_backend(cpu::choose_isa(), 2);
  }
};

// Serves one session.
struct Worker {
  explicit Worker(const ClusterKey& key) : door(key, address) {
    host.threads = 2;
    host.block_folder = folder.path();
    ending = std::async(std::launch::async, [this] { return serve(*door.wait_for_root().transport, host); });
  }

  Scratch folder;
  TestLender host;
  Address address{"127.0.0.1", 0};
  Door door;
  std::future<std::string> ending;
};

class Session : public ::testing::Test {
 protected:
  void with_team(const Slices& slices, Formation formation, int batch,
                 const std::function<void(Team&, const Capacity&)>& use) {
    std::list<Worker> workers;
    std::vector<Address> addresses;
    formation.ranks = {{kRoot}};
    while (addresses.size() + 1 < slices.size()) {
      addresses.push_back(workers.emplace_back(key).address);
      formation.ranks.push_back({static_cast<int>(addresses.size()), addresses.back().text()});
    }
    Caller caller(key);
    const Caller::Session session = caller.claim(addresses);
    const auto backend = cpu::make_backend(cpu::choose_isa(), 1);
    const Capacity capacity{200, batch, batch, {4, 4}, formation.split == Split::tensor ? 2 : 1};
    Team team(*session.transport, *backend, spec, RandomSource(spec, WeightType::f32),
              {formation, slices, KvType::f16, capacity},
              [](const Assignment&, const auto& compute) { return compute(); });
    use(team, capacity);
  }

  std::vector<float> logits(const Slices& slices, const Formation& formation, int batch) {
    std::vector<float> all;
    with_team(slices, formation, batch, [&](Team& team, const Capacity& capacity) {
      Engine(team, spec, capacity).score(tokens, [&](std::span<const float> row) {
        all.insert(all.end(), row.begin(), row.end());
      });
    });
    return all;
  }

  Signals signals(const Slices& slices, const Formation& formation, int batch) {
    Signals all;
    with_team(slices, formation, batch,
              [&](Team& team, const Capacity& capacity) { all = read_signals(team, capacity, tokens).signals; });
    return all;
  }

  Slices stages() const {
    const Slice whole = Slice::whole(spec);
    Slices all;
    for (int layer = 0; layer < 3; ++layer) all.push_back({{layer, layer + 1}, {whole.parts[layer]}, whole.vocabulary});
    return all;
  }

  const ClusterKey key = ClusterKey::generate();
  const ModelSpec spec = tiny_spec({0, 9, 0});
  std::mt19937 random{1};
  const std::vector<Token> tokens = random_tokens(random, 131, spec.vocabulary);
};

TEST_F(Session, SumsHaveTheSameBitsInHalvesOrWholeAndScatteredOrNot) {
  const Slices slices = {part({0, 1}, {0, 32}, {0, 40}), part({1, 5}, {32, 32}, {40, 101}),
                         part({5, 6}, {32, 96}, {101, 101})};
  const std::vector<float> alone = logits({Slice::whole(spec)}, {}, 131);
  for (const Wire wire : {Wire::f32, Wire::q8_0}) {
    const std::vector<float> halved = logits(slices, {Split::tensor, {}, wire, 0}, 131);
    EXPECT_TRUE(same_bits(halved, logits(slices, {Split::tensor, {}, wire, UINT64_MAX}, 17)));
    // What eight bits may cost is judged on a real model, by the acceptance tests.
    EXPECT_EQ(largest_difference(halved, alone) < 0.01F, wire == Wire::f32);
  }
}

TEST_F(Session, APipelineGivesTheBitsOfOneDevice) {
  EXPECT_TRUE(same_bits(logits(stages(), {Split::pipeline}, 10), logits({Slice::whole(spec)}, {}, 131)));
}

TEST_F(Session, TensorRanksShareTheSignalsInHalvesOrWholeAndScatteredOrNot) {
  // The root has no head, and the other cut falls inside a group.
  const Slices slices = {part({0, 0}, {0, 32}, {0, 40}), part({0, 5}, {32, 32}, {40, 101}),
                         part({5, 6}, {32, 96}, {101, 101})};
  const Signals alone = signals({Slice::whole(spec)}, {}, 131);
  for (const auto& [wire, tolerance] : {std::pair{Wire::f32, 0.003F}, {Wire::q8_0, 0.15F}}) {
    const Signals halved = signals(slices, {Split::tensor, {}, wire, 0}, 131);
    EXPECT_TRUE(same_signals(halved, signals(slices, {Split::tensor, {}, wire, UINT64_MAX}, 16)));
    EXPECT_LT(signal_difference(halved, alone), tolerance);
  }
}

TEST_F(Session, APipelineKeepsTheSignalsOfEachBatchInFlight) {
  EXPECT_TRUE(same_signals(signals(stages(), {Split::pipeline}, 10), signals({Slice::whole(spec)}, {}, 131)));
}

TEST_F(Session, AWorkerOfAnotherVersionIsToldApart) {
  Switchboard future(key);
  Address address{"127.0.0.1", 0};
  future.listen(address, [&](LineId line, const std::string&, const Bytes&) {
    future.send(line, packed(kProtocolVersion + 1, std::string("pi")));
    return false;
  });
  const Answer answer = Caller(key).knock({&address, 1}).at(0);
  EXPECT_EQ(answer.name, "pi");
  EXPECT_THAT(answer.reason, HasSubstr(fmt::format("version {}", kProtocolVersion + 1)));
}

TEST_F(Session, ARootOfAnotherVersionIsToldThisOneAndHoldsNothing) {
  Address address{"127.0.0.1", 0};
  const Door door(key, address);
  Switchboard future(key);
  const LineId line = future.call(address);
  future.send(line, packed(kProtocolVersion + 1));
  std::optional<Bytes> reply;
  ASSERT_TRUE(future.wait_until([&] { return (reply = future.take(line)).has_value(); }, 30));
  EXPECT_EQ(Unpacker(*reply).next<uint32_t>(), kProtocolVersion);
  EXPECT_EQ(Caller(key).knock({&address, 1}).at(0).state, Answer::State::ready);
}

// CURVE alone would let this caller in.
TEST_F(Session, KnowingTheWorkersPublicKeyIsNotEnough) {
  Switchboard worker(key);
  Address address{"127.0.0.1", 0};
  std::atomic<bool> was_greeted = false;
  worker.listen(address, [&](LineId, const std::string&, const Bytes&) { return was_greeted = true; });

  char worker_secret[41];
  char worker_public[41];
  char own_secret[41];
  char own_public[41];
  zmq_z85_encode(worker_secret, reinterpret_cast<const uint8_t*>(key.derive("worker").data()), sizeof(Digest));
  zmq_curve_public(worker_public, worker_secret);
  zmq_curve_keypair(own_public, own_secret);
  const Socket context(zmq_ctx_new(), zmq_ctx_term);
  zmq_ctx_set(context.get(), ZMQ_BLOCKY, 0);
  const Socket monitor(zmq_socket(context.get(), ZMQ_PAIR), zmq_close);
  const Socket stranger(zmq_socket(context.get(), ZMQ_DEALER), zmq_close);
  zmq_setsockopt(stranger.get(), ZMQ_CURVE_SERVERKEY, worker_public, sizeof worker_public);
  zmq_setsockopt(stranger.get(), ZMQ_CURVE_PUBLICKEY, own_public, sizeof own_public);
  zmq_setsockopt(stranger.get(), ZMQ_CURVE_SECRETKEY, own_secret, sizeof own_secret);
  zmq_socket_monitor(stranger.get(), "inproc://events",
                     ZMQ_EVENT_HANDSHAKE_FAILED_AUTH | ZMQ_EVENT_HANDSHAKE_SUCCEEDED);
  zmq_connect(monitor.get(), "inproc://events");
  zmq_connect(stranger.get(), ("tcp://" + address.text()).c_str());
  send_frame(stranger.get(), "", std::byte{0}, packed(kProtocolVersion));

  uint16_t event = 0;
  zmq_recv(monitor.get(), &event, sizeof event, 0);
  zmq_socket_monitor(stranger.get(), nullptr, 0);
  EXPECT_EQ(event, ZMQ_EVENT_HANDSHAKE_FAILED_AUTH);
  EXPECT_FALSE(was_greeted);
}

}  // namespace
}  // namespace caravan::testing
