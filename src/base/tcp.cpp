#include "base/tcp.h"

#include <fcntl.h>
#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/socket.h>

#include <algorithm>
#include <cerrno>
#include <cmath>
#include <memory>

#include "base/error.h"
#include "base/stopwatch.h"

namespace caravan {
namespace {

constexpr int kRestMilliseconds = 20;

void set_option(const Descriptor& socket, int level, int name, int value) {
  ::setsockopt(socket.get(), level, name, &value, sizeof value);
}

void never_block(const Descriptor& socket) { ::fcntl(socket.get(), F_SETFL, O_NONBLOCK); }

bool may_succeed_later() { return errno == EAGAIN || errno == EINTR; }

// May return early.
void await(const Descriptor& socket, short event, double seconds, const Latch* stop) {
  pollfd watched[] = {{socket.get(), event, 0}, {stop != nullptr ? stop->descriptor() : -1, POLLIN, 0}};
  ::poll(watched, 2, static_cast<int>(std::ceil(std::max(0.0, seconds) * 1000)));
}

// Leaves the reason for a failure in `error`.
Descriptor listen_on(const Address& address, int& error) {
  addrinfo wanted{};
  wanted.ai_flags = AI_NUMERICHOST | AI_NUMERICSERV;
  wanted.ai_socktype = SOCK_STREAM;
  addrinfo* found = nullptr;
  error = EADDRNOTAVAIL;
  if (::getaddrinfo(address.host.c_str(), std::to_string(address.port).c_str(), &wanted, &found) != 0) {
    return Descriptor();
  }
  const std::unique_ptr<addrinfo, void (*)(addrinfo*)> owner(found, ::freeaddrinfo);
  Descriptor socket(::socket(found->ai_family, SOCK_STREAM, 0));
  if (socket) {
    set_option(socket, SOL_SOCKET, SO_REUSEADDR, 1);
    if (found->ai_family == AF_INET6) set_option(socket, IPPROTO_IPV6, IPV6_V6ONLY, 0);
    never_block(socket);
    if (::bind(socket.get(), found->ai_addr, found->ai_addrlen) == 0 && ::listen(socket.get(), SOMAXCONN) == 0) {
      return socket;
    }
  }
  error = errno;
  return Descriptor();
}

int port_of(const Descriptor& socket) {
  sockaddr_in6 address{};  // IPv4 keeps its port in the same place
  socklen_t size = sizeof address;
  ::getsockname(socket.get(), reinterpret_cast<sockaddr*>(&address), &size);
  return ntohs(address.sin6_port);
}

}  // namespace

TcpStream::TcpStream(Descriptor socket, std::string peer) : socket_(std::move(socket)), peer_(std::move(peer)) {
  never_block(socket_);
  set_option(socket_, IPPROTO_TCP, TCP_NODELAY, 1);
}

std::optional<size_t> TcpStream::read(std::span<char> into, double seconds, const Latch* stop) const {
  const Stopwatch clock;
  while (true) {
    const ssize_t count = ::recv(socket_.get(), into.data(), into.size(), 0);
    if (count >= 0) return count;
    if (!may_succeed_later()) return 0;
    if (clock.seconds() >= seconds || (stop != nullptr && stop->is_set())) return std::nullopt;
    await(socket_, POLLIN, seconds - clock.seconds(), stop);
  }
}

bool TcpStream::write(std::string_view bytes, double patience) const {
  Stopwatch stalled;
  while (!bytes.empty()) {
    const ssize_t count = ::send(socket_.get(), bytes.data(), bytes.size(), MSG_NOSIGNAL);
    if (count > 0) {
      bytes.remove_prefix(count);
      stalled = {};
    } else if (!may_succeed_later() || stalled.seconds() >= patience) {
      return false;
    } else {
      await(socket_, POLLOUT, patience - stalled.seconds(), nullptr);
    }
  }
  return true;
}

void TcpStream::end_writing() const { ::shutdown(socket_.get(), SHUT_WR); }

TcpListener::TcpListener(const std::vector<std::string>& hosts, int port) : port_(port) {
  for (const std::string& host : hosts) {
    const Address address{host, port_};
    int error = 0;
    if (Descriptor socket = listen_on(address, error)) {
      port_ = port_of(socket);
      sockets_.push_back(std::move(socket));
    } else if (error == EADDRINUSE) {
      fail("cannot listen on {}: another program is using that port; stop it, or choose another with --port",
           address.text());
    } else if (error != EADDRNOTAVAIL && error != EAFNOSUPPORT) {
      errno = error;
      const std::string reason = last_system_error();
      fail("cannot listen on {}: {}; try another --port", address.text(), reason);
    }
  }
  if (sockets_.empty()) {
    fail("cannot listen on {}: it is not an address of this machine; choose another with --host", hosts.at(0));
  }
}

std::optional<TcpStream> TcpListener::accept(const Latch& stop) const {
  std::vector<pollfd> watched{{stop.descriptor(), POLLIN, 0}};
  for (const Descriptor& socket : sockets_) watched.push_back({socket.get(), POLLIN, 0});
  while (!stop.is_set()) {
    for (const Descriptor& socket : sockets_) {
      sockaddr_storage peer{};
      socklen_t size = sizeof peer;
      auto* address = reinterpret_cast<sockaddr*>(&peer);
      if (Descriptor accepted{::accept(socket.get(), address, &size)}) {
        return TcpStream(std::move(accepted), numeric_host(address));
      }
      // Out of descriptors, the connection stays queued and the wait below would not wait.
      if (!may_succeed_later()) ::poll(watched.data(), 1, kRestMilliseconds);
    }
    ::poll(watched.data(), watched.size(), -1);
  }
  return std::nullopt;
}

}  // namespace caravan
