#include "base/terminal.h"

#include <poll.h>
#include <unistd.h>

#include <atomic>
#include <cassert>
#include <cerrno>
#include <csignal>
#include <tuple>
#include <utility>

#include "base/descriptor.h"
#include "base/error.h"
#include "base/size.h"

namespace caravan {
namespace {

std::atomic<bool> catching_interrupts = false;
std::atomic<bool> interrupted = false;
std::atomic<const char*> doomed_file = nullptr;

void on_signal(int number) {
  if (number == SIGINT && catching_interrupts) {
    interrupted = true;
    return;
  }
  if (const char* path = doomed_file) ::unlink(path);
  if (number == SIGINT) {
    if (::isatty(STDERR_FILENO) != 0) std::ignore = ::write(STDERR_FILENO, "\n", 1);
    ::_exit(kInterruptedStatus);
  }
  std::signal(number, SIG_DFL);
  std::raise(number);
}

bool poll_input(int milliseconds) {
  pollfd input{STDIN_FILENO, POLLIN, 0};
  return ::poll(&input, 1, milliseconds) > 0;
}

}  // namespace

bool is_terminal(std::FILE* stream) { return ::isatty(::fileno(stream)) != 0; }

bool input_is_ready(std::chrono::milliseconds patience) { return poll_input(static_cast<int>(patience.count())); }

// A shell with job control gives each pipeline a process group of its own, led by the first command.
bool follows_a_typed_command() { return ::getpgrp() != ::getpid() && ::getpgrp() != ::getpgid(::getppid()); }

std::string read_input(uint64_t limit) {
  std::string bytes;
  char chunk[1 << 14];
  while (true) {
    const ssize_t count = ::read(STDIN_FILENO, chunk, sizeof chunk);
    if (count > 0) {
      if (bytes.size() + count > limit) fail("standard input is larger than the limit of {}", format_size(limit));
      bytes.append(chunk, count);
    } else if (count == 0 || errno == EBADF) {  // nohup leaves an input that cannot be read
      return bytes;
    } else if (errno == EAGAIN) {  // the parent left it non-blocking
      poll_input(-1);
    } else if (errno != EINTR) {
      fail("cannot read standard input: {}", last_system_error());
    }
  }
}

void handle_signals() {
  std::signal(SIGPIPE, SIG_IGN);
  std::signal(SIGXFSZ, SIG_IGN);
  for (const int number : {SIGINT, SIGTERM, SIGHUP}) {
    struct sigaction action {};
    ::sigaction(number, nullptr, &action);
    if (action.sa_handler == SIG_IGN) continue;  // by nohup, or for a background job
    action.sa_handler = on_signal;
    action.sa_flags = 0;
    ::sigaction(number, &action, nullptr);
  }
}

InterruptCatcher::InterruptCatcher() { catching_interrupts = true; }

InterruptCatcher::~InterruptCatcher() { catching_interrupts = false; }

bool InterruptCatcher::take() { return interrupted.exchange(false); }

RemoveOnExit::RemoveOnExit(Path path) : path_(std::move(path)) {
  assert(doomed_file == nullptr);
  doomed_file = path_.c_str();
}

RemoveOnExit::~RemoveOnExit() {
  ::unlink(path_.c_str());
  doomed_file = nullptr;
}

}  // namespace caravan
