#include "runtime/crew.h"

#include <algorithm>
#include <thread>

#include "base/encoding.h"
#include "base/size.h"
#include "cluster/checks.h"
#include "cluster/discovery.h"
#include "cluster/mpi_job.h"
#include "runtime/cluster_records.h"
#include "runtime/devices.h"

namespace caravan {
namespace {

// For timing itself and for loading, where a slow disk may hold a worker up.
constexpr double kPatienceSeconds = 120;
// `cluster status` holds a worker for about this long.
constexpr std::chrono::milliseconds kBusyPause{1000};
// A device that sustains more than this is only showing the usual jitter.
constexpr double kBusyShare = 0.7;
constexpr size_t kLongestText = 600;

// Members on one machine time themselves at once and disturb each other, so their figures are left as they are.
void discount_busy_devices(std::span<Node> nodes) {
  for (Node& node : nodes) {
    DeviceFacts& facts = node.facts;
    const auto is_beside = [&](const Node& other) { return &other != &node && other.facts.name == facts.name; };
    if (facts.sustained_share >= kBusyShare || std::ranges::any_of(nodes, is_beside)) continue;
    facts.bytes_per_second *= facts.sustained_share;
    facts.products_per_second *= facts.sustained_share;
  }
}

}  // namespace

std::string Crew::label(size_t node) const {
  const std::string& name = nodes[node].facts.name;
  return fmt::format("{} ({})", name,
                     node == 0                 ? "this device"
                     : addresses[node].empty() ? fmt::format("rank {}", node)
                                               : addresses[node]);
}

std::string memory_text(const DeviceFacts& facts) {
  return fmt::format("{} of {}memory", format_size(lent_bytes(facts)), facts.gpu ? "GPU " : "");
}

Recruiter::Recruiter(LoadOptions options) : options_(std::move(options)), own_(options_) {
  if (options_.mpi == nullptr) caller_.emplace(key_.emplace(ClusterKey::in_use()));
}

std::vector<Address> Recruiter::addresses() {
  return discovers() ? discovered_ = discover(*key_) : parse_workers(options_.workers);
}

void Recruiter::claim(Crew& crew, std::span<const std::string> shunned) {
  std::vector<Address> wanted = addresses();
  std::erase_if(wanted, [&](const Address& address) {
    try {
      return !shunned.empty() && std::ranges::count(shunned, address.resolved().text()) > 0;
    } catch (const Error&) {
      return false;
    }
  });
  Caller::Session session = caller_->claim(wanted);
  if (std::ranges::count(session.answers, Answer::State::busy, &Answer::state) > 0) {
    session = {};
    std::this_thread::sleep_for(kBusyPause);
    session = caller_->claim(wanted);
  }
  crew.transport = std::move(session.transport);
  for (const Answer& answer : session.answers) {
    if (answer.state != Answer::State::ready) {
      crew.absent.push_back(answer);
      continue;
    }
    crew.nodes.push_back({{answer.name}});
    crew.addresses.push_back(answer.address.text());
  }
  remember_workers(std::span(crew.addresses).subspan(1));
}

void Recruiter::gather(Crew& crew, const Sample& sample, std::span<const std::string> shunned) {
  crew = {nullptr, {{{host_name()}}}, {""}};
  if (options_.mpi == nullptr) {
    claim(crew, shunned);
  } else {
    crew.transport = options_.mpi->open_session();
    crew.nodes.resize(options_.mpi->ranks());
    crew.addresses.resize(crew.nodes.size());
  }
  crew.transport = in_use(std::move(crew.transport));
  Transport& transport = *crew.transport;
  const int members = static_cast<int>(crew.nodes.size());
  // A device should not need more memory to time itself than for its share.
  const Sample share{sample.type, sample.model_bytes / members};
  for (int member = 1; member < members; ++member) {
    transport.watch(member, kPatienceSeconds);
    transport.send(member, packed(Say::describe, share));
  }
  crew.nodes[0].facts = own_.describe(share);
  for (int member = 1; member < members; ++member) {
    DeviceFacts& facts = crew.nodes[member].facts =
        opened(transport.receive(member), Say::describe).next<DeviceFacts>();
    check(facts);
    facts.name = printable(facts.name);
    facts.device = printable(facts.device, kLongestText);
    facts.reason = printable(facts.reason, kLongestText);
    if (facts.gpu && facts.gpu->spare_cpu) facts.gpu->spare_cpu->device = printable(facts.gpu->spare_cpu->device);
  }
  discount_busy_devices(crew.nodes);
  // Only now is every processor idle.
  for (int member = 1; member < members; ++member) crew.nodes[member].link = measure_link(transport, member);
}

bool Recruiter::sees_another(const Crew& crew, std::span<const std::string> shunned) {
  if (!caller_) return false;
  return std::ranges::any_of(caller_->knock(addresses()), [&](const Answer& answer) {
    const std::string address = answer.address.text();
    return answer.state == Answer::State::ready && std::ranges::count(crew.addresses, address) == 0 &&
           std::ranges::count(shunned, address) == 0;
  });
}

std::vector<Answer> Recruiter::knock_at_old_addresses() {
  std::vector<Address> old = remembered_workers();
  std::erase_if(old, [&](const Address& address) { return std::ranges::count(discovered_, address) > 0; });
  return caller_->knock(old);
}

}  // namespace caravan
