#include "runtime/cluster_records.h"

#include <algorithm>
#include <cmath>

#include "base/encoding.h"
#include "base/home.h"
#include "base/log.h"
#include "cluster/discovery.h"
#include "runtime/records.h"

namespace caravan {
namespace {

constexpr size_t kMostRemembered = 32;
// Speeds this near the fastest count as equal to it.
constexpr double kNearlyEqual = 0.85;
// Old weights stand while they slow a token by less than this factor, or this time.
constexpr double kMostLoss = 1.25;
constexpr double kNegligibleSeconds = 1e-3;

Path record_path(const std::string& name) { return caravan_home() / "cluster" / "v1" / name; }

Path path_for(std::string_view kind, const Bytes& identity) {
  return record_path(fmt::format("{}-{}", kind, to_hex(sha256(identity)).substr(0, 16)));
}

bool are_near_enough(std::span<const Node> nodes, std::span<const double> weights, double model_bytes) {
  double slowest = 0;
  double total_weight = 0;
  double total_speed = 0;
  for (size_t index = 0; index < nodes.size(); ++index) {
    slowest = std::max(slowest, weights[index] / nodes[index].facts.bytes_per_second);
    total_weight += weights[index];
    total_speed += nodes[index].facts.bytes_per_second;
  }
  return model_bytes * slowest / total_weight <= kMostLoss * model_bytes / total_speed + kNegligibleSeconds;
}

}  // namespace

std::vector<Address> remembered_workers() {
  std::vector<Address> addresses;
  for (const std::string& line : read_record(record_path("workers"))) {
    try {
      addresses.push_back(Address::parse(line, kClusterPort));
    } catch (const Error& error) {
      log_detail("{}", error.what());
    }
  }
  return addresses;
}

void remember_workers(std::span<const std::string> addresses) {
  const std::vector<std::string> before = read_record(record_path("workers"));
  std::vector<std::string> after(addresses.begin(), addresses.end());
  for (const std::string& old : before) {
    if (after.size() < kMostRemembered && std::ranges::count(after, old) == 0) after.push_back(old);
  }
  if (after != before) write_record(record_path("workers"), after);
}

void set_steady_weights(std::span<Node> nodes, const Sample& sample) {
  Packer identity;
  identity(sample);
  double fastest = 0;
  for (const Node& node : nodes) {
    identity(node.facts.name, node.facts.device);
    fastest = std::max(fastest, node.facts.bytes_per_second);
  }
  const Path path = path_for("weights", identity.bytes);
  std::vector<double> weights;
  for (const std::string& line : read_record(path)) weights.push_back(parse_double(line).value_or(0));
  const bool are_sound = weights.size() == nodes.size() && std::ranges::all_of(weights, [](double weight) {
                           return weight > 0 && std::isfinite(weight);
                         });
  if (!are_sound || !are_near_enough(nodes, weights, static_cast<double>(sample.model_bytes))) {
    weights.clear();
    std::vector<std::string> lines;
    for (const Node& node : nodes) {
      const double speed = node.facts.bytes_per_second;
      weights.push_back(speed >= kNearlyEqual * fastest ? fastest : speed);
      lines.push_back(fmt::format("{}", weights.back()));
    }
    write_record(path, lines);
  }
  for (size_t index = 0; index < nodes.size(); ++index) nodes[index].weight = weights[index];
}

HashMemory remembered_hashes(const std::string& source, bool is_trusted) {
  return [=](const Assignment& assignment, const std::function<Hashes()>& compute) {
    // A rank's new slice replaces its old one. The first line says which it is.
    const Path path = path_for("hashes", packed(source, assignment.rank));
    const std::string slice =
        to_hex(sha256(packed(kProtocolVersion, source, assignment.spec, assignment.slice, assignment.types)));
    std::vector<std::string> lines = read_record(path);
    Hashes hashes;
    if (is_trusted && !lines.empty() && lines[0] == slice) {
      std::ranges::transform(lines.begin() + 1, lines.end(), std::back_inserter(hashes), digest_from_hex);
      return hashes;
    }
    hashes = compute();
    lines = {slice};
    for (const Digest& hash : hashes) lines.push_back(to_hex(hash));
    write_record(path, lines);
    return hashes;
  };
}

}  // namespace caravan
