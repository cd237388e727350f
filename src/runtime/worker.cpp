#include "runtime/worker.h"

#include "base/home.h"
#include "base/log.h"
#include "base/size.h"
#include "cluster/discovery.h"
#include "cluster/mpi_job.h"
#include "cluster/serve.h"
#include "runtime/crew.h"
#include "runtime/devices.h"
#include "runtime/footprint.h"
#include "runtime/plan_text.h"

namespace caravan {
namespace {

class ThisDevice final : public Lender {
 public:
  ThisDevice(const LoadOptions& options, uint64_t max_disk) : options_(options), isa_(cpu::choose_isa()) {
    const Machine machine = probe_machine();
    threads = options.threads.value_or(machine.usable_cores);
    block_folder = caravan_home() / "shards" / "v1";
    disk_cap = max_disk;
    log_info("device: {}; lends {} of memory", device_text(machine, isa_.name, threads, false),
             format_size(memory_budget(machine, options)));
    for (const std::string& warning : slowness_warnings(machine, isa_.name, threads)) log_info("{}", warning);
  }

  DeviceFacts describe(const Sample& sample) override { return describe_this_device(options_, sample); }

  std::unique_ptr<Backend> open_backend(const Assignment& assignment) override {
    uint64_t bytes = 0;
    size_t held = 0;
    for (const TensorSpec& tensor : tensor_specs(assignment.spec)) {
      if (!holds(assignment.slice, assignment.spec, tensor)) continue;
      bytes += resident_bytes(assignment.spec, assignment.slice, tensor, assignment.types.at(held++));
    }
    if (const uint64_t budget = memory_budget(probe_machine(), options_); bytes > budget) {
      fail("it has {} of memory to lend now, and its weights are {}", format_size(budget), format_size(bytes));
    }
    return caravan::open_backend(isa_, threads, bytes);
  }

 private:
  const LoadOptions& options_;
  const cpu::Isa isa_;
};

}  // namespace

void run_worker(const WorkerOptions& options, const LoadOptions& load) {
  const ClusterKey key = ClusterKey::in_use();
  ThisDevice device(load, options.max_disk);
  Address address = Address{options.host, options.port}.resolved();
  Door door(key, address);
  std::optional<Beacon> beacon;
  try {
    const bool is_everywhere = address.host == "0.0.0.0" || address.host == "::";
    if (options.is_discoverable) beacon.emplace(key, Address{is_everywhere ? "" : address.host, address.port});
  } catch (const Error& error) {
    log_info("Beacons will go unanswered, so roots must be given this address: {}", error.what());
  }
  log_info("listening on {}", address.text());
  while (true) {
    Door::Session session = door.wait_for_root();
    log_info("claimed by {}", session.root);
    const std::string ending = serve(*in_use(std::move(session.transport)), device);
    release_freed_memory();
    log_info("free again; {}", ending);
  }
}

void run_mpi_worker(const LoadOptions& load) {
  // The root speaks for the job.
  if (verbosity() == Verbosity::normal) set_verbosity(Verbosity::quiet);
  ThisDevice device(load, WorkerOptions().max_disk);
  serve(*in_use(load.mpi->open_session()), device);
}

}  // namespace caravan
