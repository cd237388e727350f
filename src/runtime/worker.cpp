#include "runtime/worker.h"

#include "base/home.h"
#include "base/log.h"
#include "cluster/discovery.h"
#include "cluster/mpi_job.h"
#include "cluster/serve.h"
#include "runtime/crew.h"
#include "runtime/devices.h"
#include "runtime/plan_text.h"

namespace caravan {
namespace {

class ThisDevice final : public Lender {
 public:
  ThisDevice(const LoadOptions& options, uint64_t max_disk) : own_(options) {
    threads = own_.threads();
    block_folder = caravan_home() / "shards" / "v1";
    disk_cap = max_disk;
    const DeviceFacts facts = own_.facts();
    log_info("device: {}; lends {}{}{}", facts.device, memory_text(facts), facts.reason.empty() ? "" : "; ",
             facts.reason);
    if (facts.gpu) return;
    for (const std::string& warning : slowness_warnings(probe_machine(), cpu::choose_isa().name, threads))
      log_info("{}", warning);
  }

  DeviceFacts describe(const Sample& sample) override { return own_.describe(sample); }

  std::unique_ptr<Backend> open_backend(const Assignment& assignment) override {
    TensorTable held;
    size_t count = 0;
    for (const TensorSpec& tensor : tensor_specs(assignment.spec)) {
      if (!holds(assignment.slice, assignment.spec, tensor)) continue;
      held[tensor.name] = {assignment.types.at(count++), shape_of(assignment.spec, tensor)};
    }
    return own_.open(assignment.spec, assignment.slice, held, assignment.kv, assignment.capacity, assignment.on_gpu);
  }

 private:
  OwnDevice own_;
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
