#include "cluster/serve.h"

#include "base/log.h"
#include "base/machine.h"
#include "base/size.h"
#include "cluster/checks.h"
#include "cluster/rank.h"
#include "cluster/received_weights.h"

namespace caravan {
namespace {

constexpr uint64_t kLongestEcho = uint64_t{1} << 20;

// Answers the root's questions until it gives this worker a slice.
Assignment await_assignment(Transport& transport, Lender& lender) {
  while (true) {
    const Delivery delivery = transport.receive(kRoot);
    Unpacker fields(delivery.bytes);
    const Say kind = fields.next<Say>();
    if (kind == Say::describe) {
      const auto sample = fields.next<Sample>();
      check(sample);
      transport.send(kRoot, packed(kind, lender.describe(sample)));
    } else if (kind == Say::echo) {
      transport.send(kRoot, packed(kind, Bytes(std::min(kLongestEcho, fields.next<uint64_t>()))));
    } else {
      return opened(delivery, Say::assign).next<Assignment>();
    }
  }
}

Shard load(Transport& transport, const Lender& lender, const Assignment& assignment, Backend& backend) {
  const ReceivedWeights weights(transport, assignment, lender.block_folder, lender.disk_cap, lender.threads);
  Shard shard(backend, assignment.spec, assignment.slice, weights, assignment.kv, assignment.capacity);
  const LoadReport report = weights.report();
  log_info("loaded its part of a {} model, as device {} of {}; received {}{}", assignment.spec.family,
           assignment.rank + 1, assignment.formation.ranks.size(), format_size(report.received_bytes),
           report.storing_fault.empty() ? "" : ", and runs without storing: " + report.storing_fault);
  transport.send(kRoot, packed(Say::ready, report));
  return shard;
}

[[noreturn]] void work(Transport& transport, Lender& lender) {
  const Assignment assignment = await_assignment(transport, lender);
  check(assignment);
  const Formation& formation = assignment.formation;
  const std::unique_ptr<Backend> backend = lender.open_backend(assignment);
  Shard shard = load(transport, lender, assignment, *backend);
  release_freed_memory();

  opened(transport.receive(kRoot), Say::link);
  transport.link_workers(formation.ranks.at(assignment.rank).member, std::span(formation.ranks).subspan(1));
  transport.send(kRoot, packed(Say::link));

  Rank rank(transport, formation, assignment.rank, shard);
  for (Batch batch;;) {
    std::vector<float> hidden;
    opened(transport.receive(rank.upstream()), Say::step)(batch, hidden);
    check_step(assignment, batch, hidden.size());
    rank.run(batch, hidden);
    if (shard.reads_out()) transport.send(kRoot, packed(Say::readout, rank.read_out(batch)));
  }
}

}  // namespace

std::string serve(Transport& transport, Lender& lender) {
  try {
    work(transport, lender);
  } catch (const MemberLost& lost) {
    transport.abandon(lost.member, lost.what());
    return fmt::format("{} is gone: {}", lost.member == kRoot ? "the root" : "another worker", lost.what());
  } catch (const std::exception& error) {
    transport.abandon(kAnyone, error.what());
    return error.what();
  }
}

}  // namespace caravan
