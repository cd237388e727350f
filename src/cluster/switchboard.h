#pragma once

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <deque>
#include <functional>
#include <map>
#include <mutex>
#include <thread>

#include "cluster/secure_sockets.h"

namespace caravan {

using LineId = int64_t;

// Why a line ended.
struct Ending {
  std::string cause;
  int blamed_member = kAnyone;  // kAnyone means whoever is at the other end
};

// A process's lines to other devices: whole messages of any size, and heartbeats both ways. Whichever thread waits for
// a message works the sockets itself, which saves a switch on every exchange; while none does, a thread of the
// switchboard's own keeps the heartbeats going.
class Switchboard {
 public:
  // Decides on a new line from its first message, and may use the switchboard. It runs on either thread. The line is
  // dropped unless this returns true.
  using Greeter = std::function<bool(LineId line, const std::string& host, const Bytes& message)>;

  explicit Switchboard(const ClusterKey& key);
  ~Switchboard();

  // Sets the port that was taken.
  void listen(Address& address, Greeter greeter);
  LineId call(const Address& address);

  // To a line that has ended, this does nothing.
  void send(LineId id, std::span<const std::byte> message);
  std::optional<Bytes> take(LineId id);
  std::optional<Ending> ending(LineId id);
  // Why a line that this side called has brought nothing yet.
  std::string why_silent(LineId id);
  // Tells the other end why, and forgets the line.
  void hang_up(LineId id, const Ending& ending);
  // Finds out now whether a caller is still connected.
  void probe(LineId id);

  // Returns true as soon as `is_done` does, which may use the switchboard.
  bool wait_until(const std::function<bool()>& is_done, double seconds = 1e9);

  void note_progress() { progressed_ = Clock::now(); }
  double seconds_without_progress() const { return since(progressed_); }
  // Ends the line if the other side reports no progress for this long.
  void watch(LineId id, double seconds);

 private:
  using Clock = std::chrono::steady_clock;
  enum class Kind : uint8_t { message, more, heartbeat, farewell };
  struct Line {
    std::optional<Call> call;  // empty if the other side called
    std::string route;
    std::deque<Bytes> inbox;
    Bytes unfinished;
    std::optional<Ending> ending;
    Clock::time_point heard = Clock::now();
    double patience = 1e9;
  };

  static double since(Clock::time_point start) { return std::chrono::duration<double>(Clock::now() - start).count(); }
  Line* find(LineId line);
  void send_frame_on(Line& line, Kind kind, std::span<const std::byte> bytes);
  void accept(Line& line, Bytes frame);
  void accept_from_caller(Frame frame);
  void keep_up();
  void work(double seconds);

  std::recursive_mutex mutex_;
  SecureSockets sockets_;
  Socket listener_{nullptr, nullptr};
  Greeter greeter_;
  std::map<LineId, Line> lines_;
  LineId next_line_ = 1;
  Clock::time_point checked_ = Clock::now();
  Clock::time_point beaten_ = Clock::now();
  std::atomic<Clock::time_point> progressed_ = Clock::now();

  std::mutex stop_mutex_;
  std::condition_variable stop_signal_;
  bool stopping_ = false;
  std::thread keeper_;
};

}  // namespace caravan
