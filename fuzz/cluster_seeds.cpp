// Usage: cluster_seeds FOLDER
// Writes the messages of sound sessions, as inputs of the cluster's target.

#include <fstream>

#include "cluster/beacon_messages.h"
#include "cluster_session.h"
#include "harness.h"

namespace caravan::fuzz {
namespace {

void write_seed(const Path& folder, Listener listener, const std::vector<Bytes>& messages) {
  static int count = 0;
  std::ofstream file(folder / std::to_string(count++), std::ios::binary);
  file << static_cast<int>(listener);
  for (const Bytes& message : messages) {
    file << (&message == messages.data() ? "" : kSeparator)
         << std::string_view(reinterpret_cast<const char*>(message.data()), message.size());
  }
}

void write_worker_seed(const Path& folder, const ModelSpec& spec, Split split) {
  const Lineup lineup = halved(spec, split);
  Assignment assignment{spec, lineup.slices[1], lineup.kv, lineup.capacity, lineup.formation, 1};
  for (const TensorSpec& tensor : tensor_specs(spec)) {
    if (holds(assignment.slice, spec, tensor))
      assignment.types.push_back(tensor.is_matrix() ? WeightType::q4_0 : WeightType::f32);
  }
  const int rows = split == Split::tensor ? 65 : 1;
  const std::vector<float> hidden(split == Split::tensor ? 0 : 2 * Shard::handed_floats(spec));
  write_seed(folder, Listener::worker,
             {packed(Say::describe, Sample{}), packed(Say::echo, uint64_t{9}), packed(Say::assign, assignment),
              packed(Say::link), packed(Say::step, sample_batch(spec, rows), hidden)});
}

}  // namespace
}  // namespace caravan::fuzz

int main(int count, char** arguments) {
  using namespace caravan;
  using namespace caravan::fuzz;
  require(count == 2, "the one argument is a folder");
  const Path folder = arguments[1];
  std::vector<ModelSpec> specs = testing::modern_specs();
  specs.insert(specs.end(), {testing::tiny_spec({0, 9}), testing::tiny_encoder()});
  specs.front().ropes[0].yarn.emplace();
  specs.front().ropes[0].original_context = 100;
  for (const ModelSpec& spec : specs) {
    for (const Split split : {Split::tensor, Split::pipeline}) write_worker_seed(folder, spec, split);
  }

  const Readout readout{{{{60, 61}, {1, 2}}, {{}, std::vector<float>(51)}}, {{}, {}}};
  write_seed(folder, Listener::root,
             {packed(Say::describe, DeviceFacts{.name = "pi", .gpu = GpuFacts{.spare_cpu = SpareCpu{}}}),
              packed(Say::block, uint64_t{3}), packed(Say::ready, LoadReport{9, "full"}), packed(Say::link),
              packed(Say::readout, readout)});
  for (Bytes datagram : {signed_question({}, {}), signed_answer({}, {.address = {"10.0.0.2", 8484}})}) {
    datagram.resize(datagram.size() - sizeof(Digest));
    write_seed(folder, Listener::beacon, {datagram});
  }
}
