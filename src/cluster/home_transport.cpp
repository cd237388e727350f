#include "cluster/home_transport.h"

#include <algorithm>

#include "base/encoding.h"
#include "cluster/discovery.h"
#include "cluster/messages.h"

namespace caravan {
namespace {

constexpr double kGreetingSeconds = 1.5;
// Less than the silence that ends a line, which would give a vaguer cause.
constexpr double kLinkingSeconds = 2.5;
// A worker that has been computing for this long without a sign of progress takes no new root.
constexpr double kStuckSeconds = 10;

enum class Purpose : uint8_t { knock, claim, link };

// In every version, a line's first message and its reply start with the version, and the reply goes on with the name.
struct Greeting {
  Purpose purpose = Purpose::knock;
  Digest root_identity{};
  Digest session{};
  std::string name;
  int member = 0;
};

void fields(auto& visit, Greeting& greeting) {
  visit(greeting.purpose, greeting.root_identity, greeting.session, greeting.name, greeting.member);
}

void read_reply(const Bytes& reply, Answer& answer) {
  Unpacker fields(reply);
  const auto version = fields.next<uint32_t>();
  answer.name = printable(fields.next<std::string>());
  if (version != kProtocolVersion) {
    answer.reason =
        fmt::format("it speaks version {} of the cluster protocol, and this Caravan version {}; update the older",
                    version, kProtocolVersion);
    return;
  }
  answer.reason = printable(fields.next<std::string>(), 300);
  answer.state = answer.reason.empty() ? Answer::State::ready : Answer::State::busy;
}

class HomeTransport : public Transport {
 public:
  HomeTransport(Switchboard& board, std::map<int, LineId> lines) : board_(board), lines_(std::move(lines)) {}
  ~HomeTransport() override { HomeTransport::abandon(kAnyone, "it ended the session"); }

  void send(int member, std::span<const std::byte> message) override { board_.send(line_of(member), message); }

  Delivery receive(int member) override {
    Delivery delivery;
    board_.wait_until([&] {
      // In turn, so that none is starved.
      auto next = member == kAnyone ? lines_.upper_bound(latest_) : lines_.find(member);
      for (size_t left = member == kAnyone ? lines_.size() : 1; left > 0; --left, ++next) {
        if (next == lines_.end()) next = lines_.begin();
        if (std::optional<Bytes> message = board_.take(next->second)) {
          delivery = {latest_ = next->first, std::move(*message)};
          return true;
        }
      }
      check();
      return false;
    });
    return delivery;
  }

  void note_progress() override {
    board_.note_progress();
    check();
  }
  void watch(int member, double seconds) override { board_.watch(line_of(member), seconds); }

  void dismiss(int member) override {
    const auto found = lines_.find(member);
    if (found == lines_.end()) return;
    board_.hang_up(found->second, {"it does not need this device"});
    lines_.erase(found);
  }

  void abandon(int blamed_member, const std::string& cause) override {
    for (const auto& [member, line] : lines_) board_.hang_up(line, {cause, blamed_member});
    lines_.clear();
  }

 protected:
  LineId line_of(int member) const {
    const auto found = lines_.find(member);
    if (found == lines_.end()) fail("member {} is not in the session", member);
    return found->second;
  }

  // What this device saw for itself counts before what another reports.
  void check() {
    std::optional<Ending> reported;
    for (const auto& [member, line] : lines_) {
      const std::optional<Ending> ending = board_.ending(line);
      if (!ending) continue;
      const int blamed = ending->blamed_member;
      if (blamed == kRoot && !lines_.contains(kRoot)) {
        throw MemberLost(member, "it stopped hearing from this device, which may have been paused or cut off");
      }
      if (blamed == kAnyone || !lines_.contains(blamed)) throw MemberLost(member, ending->cause);
      reported = ending;
    }
    if (reported) throw MemberLost(reported->blamed_member, reported->cause);
  }

  Switchboard& board_;
  std::map<int, LineId> lines_;

 private:
  int latest_ = 0;
};

}  // namespace

std::vector<Answer> Caller::greet(std::span<const Address> workers, std::map<int, LineId>* claimed) {
  const Greeting greeting{claimed == nullptr ? Purpose::knock : Purpose::claim, identity_, random_digest(),
                          host_name()};
  std::vector<Answer> answers;
  std::map<size_t, LineId> lines;
  for (const Address& worker : workers) {
    Answer& answer = answers.emplace_back(Answer{worker});
    try {
      answer.address = worker.resolved();
      const LineId line = lines[answers.size() - 1] = board_.call(answer.address);
      board_.send(line, packed(kProtocolVersion, greeting));
    } catch (const Error& error) {
      answer.reason = error.what();
    }
  }

  std::map<size_t, Bytes> replies;
  board_.wait_until(
      [&] {
        size_t settled = 0;
        for (const auto& [index, line] : lines) {
          if (!replies.contains(index)) {
            if (std::optional<Bytes> reply = board_.take(line)) replies[index] = std::move(*reply);
          }
          if (replies.contains(index) || board_.ending(line)) ++settled;
        }
        return settled == lines.size();
      },
      kGreetingSeconds);

  for (const auto& [index, line] : lines) {
    Answer& answer = answers[index];
    if (replies.contains(index)) {
      read_reply(replies[index], answer);
    } else {
      answer.reason = board_.why_silent(line);
    }
    if (claimed != nullptr && answer.state == Answer::State::ready) {
      answer.member = static_cast<int>(claimed->size()) + 1;
      claimed->emplace(answer.member, line);
    } else {
      board_.hang_up(line, {"it gave up waiting"});
    }
  }
  return answers;
}

Caller::Session Caller::claim(std::span<const Address> workers) {
  std::map<int, LineId> lines;
  std::vector<Answer> answers = greet(workers, &lines);
  return {std::make_unique<HomeTransport>(board_, std::move(lines)), std::move(answers)};
}

std::vector<Answer> Caller::knock(std::span<const Address> workers) { return greet(workers, nullptr); }

class Door::WorkerTransport final : public HomeTransport {
 public:
  WorkerTransport(Door& door, Claim claim)
      : HomeTransport(door.board_, {{kRoot, claim.line}}), door_(door), claim_(std::move(claim)) {}

  // Each worker calls those with lower numbers.
  void link_workers(int own_member, std::span<const Contact> workers) override {
    for (const Contact& worker : workers) {
      if (worker.member >= own_member) continue;
      Address address = Address::parse(worker.address, kClusterPort);
      // The root's own machine is not this one's loopback.
      if (address.is_loopback() && !Address{claim_.root_host}.is_loopback()) address.host = claim_.root_host;
      board_.send(
          lines_[worker.member] = board_.call(address),
          packed(kProtocolVersion, Greeting{Purpose::link, claim_.root_identity, claim_.session, "", own_member}));
    }
    const auto missing = [&] {
      return std::ranges::find_if(workers, [&](const Contact& worker) {
        return worker.member != own_member && !lines_.contains(worker.member);
      });
    };
    const auto have_called = [&] {
      if (door_.claim_ && door_.claim_->line == claim_.line)
        lines_.insert(door_.claim_->workers.begin(), door_.claim_->workers.end());
      check();
      return missing() == workers.end();
    };
    if (!board_.wait_until(have_called, kLinkingSeconds)) {
      throw MemberLost(missing()->member, fmt::format("it cannot reach the worker on {}", door_.name_));
    }
  }

 private:
  Door& door_;
  const Claim claim_;
};

Door::Door(const ClusterKey& key, Address& address) : board_(key) {
  board_.listen(address, [this](LineId line, const std::string& host, const Bytes& message) {
    try {
      return greet(line, host, message);
    } catch (const Error&) {
      return false;
    }
  });
}

void Door::end_claim(const Ending& ending) {
  if (!claim_) return;
  board_.hang_up(claim_->line, ending);
  for (const auto& [member, line] : claim_->workers) board_.hang_up(line, ending);
  claim_.reset();
}

// Empty if it is not.
std::string Door::why_busy(const Digest& root_identity) {
  if (!claim_) return {};
  board_.probe(claim_->line);
  const bool is_held = !board_.ending(claim_->line) && claim_->root_identity != root_identity;
  if (!is_held && board_.seconds_without_progress() < kStuckSeconds) return {};
  return fmt::format("it is {} {} ({})", is_held ? "busy, in use by" : "stuck in a step for", claim_->root_name,
                     claim_->root_host);
}

bool Door::greet(LineId line, const std::string& host, const Bytes& message) {
  Unpacker fields(message);
  if (fields.next<uint32_t>() != kProtocolVersion) {
    board_.send(line, packed(kProtocolVersion, name_));
    return false;
  }
  const auto greeting = fields.next<Greeting>();
  if (greeting.purpose == Purpose::link) {
    return claim_ && claim_->session == greeting.session && claim_->workers.emplace(greeting.member, line).second;
  }
  const bool is_twice = claim_ && claim_->session == greeting.session;
  const std::string refusal = is_twice ? "it is named twice" : why_busy(greeting.root_identity);
  board_.send(line, packed(kProtocolVersion, name_, refusal));
  if (greeting.purpose != Purpose::claim || !refusal.empty()) return false;
  end_claim({"it has a new session"});
  claim_ = {line, greeting.root_identity, greeting.session, printable(greeting.name), host};
  is_claim_new_ = true;
  return true;
}

Door::Session Door::wait_for_root() {
  Claim claim;
  board_.wait_until([&] {
    if (!is_claim_new_) end_claim({"it ended the session"});
    if (is_claim_new_) claim = *claim_;
    return std::exchange(is_claim_new_, false);
  });
  std::string root = fmt::format("{} ({})", claim.root_name, claim.root_host);
  return {std::make_unique<WorkerTransport>(*this, std::move(claim)), std::move(root)};
}

}  // namespace caravan
