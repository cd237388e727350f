#include <algorithm>

#include "base/log.h"
#include "cli/commands.h"
#include "cli/json_result.h"
#include "cli/output.h"
#include "runtime/crew.h"

namespace caravan {
namespace {

constexpr Sample kUsualSample = {WeightType::q4_0, uint64_t{4} << 30};

void store(const ClusterKey& key, bool may_replace) {
  if (const auto old = may_replace ? std::nullopt : ClusterKey::stored(); old && old->text() != key.text()) {
    fail("This device already has another cluster's key, in {}. Add --force to replace it.",
         ClusterKey::path().string());
  }
  key.store();
  if (ClusterKey::in_use().text() != key.text())
    log_info("CARAVAN_CLUSTER_KEY holds another key, which is used while it is set.");
}

class StatusReport {
 public:
  StatusReport() { json_.start_list("devices"); }

  void add_ready(const Crew& crew, size_t index) {
    const auto& [facts, link, weight] = crew.nodes[index];
    JsonResult device = described(facts.name, crew.addresses[index], "ready", "");
    device.text("device", facts.device);
    device.count("memory_budget_bytes", facts.memory_budget);
    if (facts.gpu) device.count("gpu_budget_bytes", lent_bytes(facts));
    device.real("bytes_per_second", facts.bytes_per_second);
    device.real("latency_s", link.latency);
    device.real("link_bytes_per_second", link.bytes_per_second);
    json_.append("devices", device);
    text_ += fmt::format("{}: ready\n  {}, {}, reads weights at {:.1f} GB/s\n", crew.label(index), facts.device,
                         memory_text(facts), facts.bytes_per_second / 1e9);
    if (!facts.reason.empty()) text_ += fmt::format("  why this device: {}\n", facts.reason);
    if (index > 0)
      text_ += fmt::format("  link: {:.2f} ms, {:.0f} Mb/s\n", link.latency * 1e3, link.bytes_per_second * 8e-6);
  }

  void add_absent(const Answer& answer, const std::string& reason) {
    const char* state = answer.state == Answer::State::busy ? "busy" : "unreachable";
    json_.append("devices", described(answer.name, answer.address.text(), state, reason));
    text_ += fmt::format(
        "{}: {}\n  {}\n",
        answer.name.empty() ? answer.address.text() : fmt::format("{} ({})", answer.name, answer.address.text()), state,
        reason);
  }

  void print(bool as_json) {
    json_.texts("notes", notes);
    for (const std::string& note : notes) text_ += note + "\n";
    as_json ? json_.print() : write_output(text_);
  }

  std::vector<std::string> notes;

 private:
  static JsonResult described(std::string_view name, std::string_view address, const char* state,
                              std::string_view reason) {
    JsonResult device;
    device.text("name", name);
    device.text("address", address);
    device.text("state", state);
    device.text("reason", reason);
    return device;
  }

  JsonResult json_;
  std::string text_;
};

void note_what_beacons_miss(Recruiter& recruiter, const Crew& crew, StatusReport& report) {
  std::string typed;
  for (const Address& address : recruiter.discovered()) typed += (typed.empty() ? "" : ",") + address.text();
  bool any_is_hidden = false;
  for (const Answer& old : recruiter.knock_at_old_addresses()) {
    if (old.state == Answer::State::unreachable) {
      report.notes.push_back(fmt::format("A worker was once at {}; now {}.", old.address.text(), old.reason));
    } else if (std::ranges::count(crew.addresses, old.address.text()) == 0) {
      typed += (typed.empty() ? "" : ",") + old.address.text();
      any_is_hidden = true;
    }
  }
  if (any_is_hidden) {
    report.notes.push_back(
        "A worker answers on its port but not to beacons: the network blocks UDP broadcasts to port 8484, or it runs "
        "with --no-discovery. Type --workers " +
        typed);
  } else if (recruiter.discovered().empty()) {
    report.notes.emplace_back(
        "No worker answered the beacons. If one runs with this key, the network blocks them (UDP broadcasts to port "
        "8484): "
        "type its address instead, as in --workers 192.168.1.20.");
  }
}

}  // namespace

void cluster_init_command(const CommonArguments& common, const ClusterArguments& arguments) {
  const std::optional<ClusterKey> old = arguments.force ? std::nullopt : ClusterKey::stored();
  const ClusterKey key = old ? *old : ClusterKey::generate();
  store(key, arguments.force);
  log_info(
      "{} On each other device, run `caravan cluster join KEY` and then `caravan worker`. Whoever has the key can use "
      "those devices, so keep it private.",
      old ? "This device's key is below." : "The new cluster's key is below.");
  if (!common.json) return write_output(key.text() + "\n");
  JsonResult result;
  result.text("key", key.text());
  result.print();
}

void cluster_join_command(const CommonArguments& common, const ClusterArguments& arguments) {
  store(ClusterKey::parse(arguments.key, "That"), arguments.force);
  log_info("The key is stored. `caravan worker` lends this device to the cluster.");
  if (!common.json) return;
  JsonResult result;
  result.text("path", ClusterKey::path().string());
  result.print();
}

void cluster_status_command(const CommonArguments& common) {
  LoadOptions options = common.load;
  if (options.workers.empty()) options.workers = "auto";
  Recruiter recruiter(options);
  Crew crew;
  StatusReport report;
  std::vector<std::string> lost_addresses;
  for (bool is_measured = false; !is_measured;) {
    try {
      recruiter.gather(crew, kUsualSample, lost_addresses);
      is_measured = true;
    } catch (const MemberLost& lost) {
      lost_addresses.push_back(crew.addresses[lost.member]);
      report.notes.push_back(
          fmt::format("{} was lost while it was measured: {}.", crew.label(lost.member), lost.what()));
    }
    crew.transport.reset();
  }
  for (size_t node = 0; node < crew.nodes.size(); ++node) report.add_ready(crew, node);
  for (const Answer& answer : crew.absent) {
    const bool is_walled = recruiter.discovers() && answer.name.empty();
    report.add_absent(
        answer,
        is_walled ? fmt::format(
                        "it answers beacons, but {}. Allow TCP port {} there, or start its worker with another --port",
                        answer.reason, answer.address.port)
                  : answer.reason);
  }
  if (recruiter.discovers()) note_what_beacons_miss(recruiter, crew, report);
  report.print(common.json);
}

}  // namespace caravan
