#include "cluster/switchboard.h"

#include <utility>

#include "base/encoding.h"
#include "cluster/archive.h"

namespace caravan {
namespace {

constexpr double kCheckSeconds = 0.05;
constexpr double kHeartbeatSeconds = 0.5;
constexpr double kSilenceSeconds = 3;
constexpr size_t kLongestCause = 600;

}  // namespace

Switchboard::Switchboard(const ClusterKey& key) : sockets_(key) {
  keeper_ = std::thread([this] {
    std::unique_lock stop(stop_mutex_);
    while (!stop_signal_.wait_for(stop, std::chrono::duration<double>(kCheckSeconds), [&] { return stopping_; })) {
      const std::unique_lock lock(mutex_, std::try_to_lock);
      if (lock) work(0);
    }
  });
}

Switchboard::~Switchboard() {
  {
    const std::lock_guard stop(stop_mutex_);
    stopping_ = true;
  }
  stop_signal_.notify_one();
  keeper_.join();
}

void Switchboard::listen(Address& address, Greeter greeter) {
  const std::lock_guard lock(mutex_);
  listener_ = sockets_.listen(address);
  greeter_ = std::move(greeter);
}

LineId Switchboard::call(const Address& address) {
  const std::lock_guard lock(mutex_);
  lines_.emplace(next_line_, Line{sockets_.call(address)});
  return next_line_++;
}

Switchboard::Line* Switchboard::find(LineId line) {
  const auto found = lines_.find(line);
  return found == lines_.end() ? nullptr : &found->second;
}

void Switchboard::send_frame_on(Line& line, Kind kind, std::span<const std::byte> bytes) {
  if (line.ending) return;
  const bool sent =
      send_frame((line.call ? line.call->socket : listener_).get(), line.route, static_cast<std::byte>(kind), bytes);
  // A call's monitor says more about why.
  if (!sent && !line.call) line.ending = {"its connection closed"};
}

void Switchboard::send(LineId id, std::span<const std::byte> message) {
  const std::lock_guard lock(mutex_);
  Line* line = find(id);
  if (line == nullptr) return;
  for (; message.size() > kLargestFrame; message = message.subspan(kLargestFrame)) {
    send_frame_on(*line, Kind::more, message.first(kLargestFrame));
  }
  send_frame_on(*line, Kind::message, message);
}

std::optional<Bytes> Switchboard::take(LineId id) {
  const std::lock_guard lock(mutex_);
  Line* line = find(id);
  if (line == nullptr || line->inbox.empty()) return std::nullopt;
  Bytes message = std::move(line->inbox.front());
  line->inbox.pop_front();
  return message;
}

std::optional<Ending> Switchboard::ending(LineId id) {
  const std::lock_guard lock(mutex_);
  const Line* line = find(id);
  return line == nullptr ? Ending{"its session was taken over"} : line->ending;
}

std::string Switchboard::why_silent(LineId id) {
  const std::lock_guard lock(mutex_);
  Call& call = *find(id)->call;
  call.update_stage();
  switch (call.stage) {
    case Stage::dialling: return "nothing answers: the device is off or asleep, or a firewall blocks the port";
    case Stage::refused: return "the port is closed: no worker listens there, or a firewall rejects it";
    case Stage::rejected:
      return "it does not accept this cluster key; run `caravan cluster join KEY` there, and start its worker again";
    case Stage::connected: return "its port is open but silent: the worker is stopped, or another program has the port";
    case Stage::secured: return "it accepts the key, but does not reply";
    case Stage::closed: break;
  }
  return "its connection closed";
}

void Switchboard::hang_up(LineId id, const Ending& ending) {
  const std::lock_guard lock(mutex_);
  Line* line = find(id);
  if (line == nullptr) return;
  // One that was only silent may wake, and should then know at once.
  line->ending.reset();
  send_frame_on(*line, Kind::farewell, packed(ending.cause, ending.blamed_member));
  lines_.erase(id);
}

void Switchboard::probe(LineId id) {
  const std::lock_guard lock(mutex_);
  if (Line* line = find(id)) send_frame_on(*line, Kind::heartbeat, packed(seconds_without_progress()));
}

void Switchboard::watch(LineId id, double seconds) {
  const std::lock_guard lock(mutex_);
  if (Line* line = find(id)) line->patience = seconds;
}

void Switchboard::accept(Line& line, Bytes frame) {
  line.heard = Clock::now();
  // What follows a farewell would hide its cause.
  if (frame.empty() || line.ending) return;
  const auto kind = static_cast<Kind>(frame.back());
  frame.pop_back();
  try {
    if (kind == Kind::heartbeat) {
      const auto idle = Unpacker(frame).next<double>();
      if (idle > line.patience) line.ending = {fmt::format("its compute has been stuck for {:.0f} s", idle)};
    } else if (kind == Kind::farewell) {
      Unpacker fields(frame);
      line.ending = {printable(fields.next<std::string>(), kLongestCause), fields.next<int>()};
    } else if (kind == Kind::message && line.unfinished.empty()) {
      line.inbox.push_back(std::move(frame));
    } else {
      line.unfinished.insert(line.unfinished.end(), frame.begin(), frame.end());
      if (kind == Kind::message) line.inbox.push_back(std::exchange(line.unfinished, {}));
    }
  } catch (const Error& error) {
    line.ending = {error.what()};
  }
}

void Switchboard::accept_from_caller(Frame frame) {
  for (auto& [id, line] : lines_) {
    if (!line.call && line.route == frame.route) return accept(line, std::move(frame.bytes));
  }
  if (frame.bytes.empty() || static_cast<Kind>(frame.bytes.back()) != Kind::message) return;
  frame.bytes.pop_back();
  const LineId id = next_line_++;
  lines_[id].route = frame.route;
  if (!greeter_(id, frame.host, frame.bytes)) lines_.erase(id);
}

void Switchboard::keep_up() {
  checked_ = Clock::now();
  const bool beats = since(beaten_) >= kHeartbeatSeconds;
  if (beats) beaten_ = checked_;
  for (auto& [id, line] : lines_) {
    if (beats) probe(id);
    if (line.call) line.call->update_stage();
    if (line.ending) continue;
    if (line.call && line.call->stage >= Stage::refused) {
      line.ending = {why_silent(id)};
    } else if (since(line.heard) > kSilenceSeconds) {
      line.ending = {fmt::format("it has been silent for {:.0f} s", kSilenceSeconds)};
    }
  }
}

void Switchboard::work(double seconds) {
  std::vector<void*> open;
  for (const auto& [id, line] : lines_) {
    if (line.call) open.push_back(line.call->socket.get());
  }
  if (listener_) open.push_back(listener_.get());
  sockets_.wait(open, seconds);
  for (auto& [id, line] : lines_) {
    if (!line.call) continue;
    while (std::optional<Frame> frame = receive_frame(line.call->socket.get(), false))
      accept(line, std::move(frame->bytes));
  }
  if (listener_) {
    while (std::optional<Frame> frame = receive_frame(listener_.get(), true)) accept_from_caller(std::move(*frame));
  }
  if (since(checked_) >= kCheckSeconds) keep_up();
}

bool Switchboard::wait_until(const std::function<bool()>& is_done, double seconds) {
  const std::lock_guard lock(mutex_);
  for (const Clock::time_point start = Clock::now();; work(kCheckSeconds)) {
    note_progress();
    if (is_done()) {
      let_frames_leave();
      return true;
    }
    if (since(start) > seconds) return false;
  }
}

}  // namespace caravan
