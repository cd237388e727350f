#include "base/network.h"

#include <arpa/inet.h>
#include <ifaddrs.h>
#include <net/if.h>
#include <netdb.h>
#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <charconv>
#include <memory>

#include "base/encoding.h"
#include "base/error.h"

namespace caravan {
namespace {

constexpr size_t kLargestDatagram = 1024;

sockaddr_in ipv4(const Address& address) {
  sockaddr_in result{};
  result.sin_family = AF_INET;
  result.sin_port = htons(address.port);
  ::inet_pton(AF_INET, address.host.c_str(), &result.sin_addr);
  return result;
}

}  // namespace

Address Address::parse(std::string_view text, int usual_port) {
  const size_t colon = text.rfind(':');
  const bool has_port = colon != std::string_view::npos && (text.find(':') == colon || text[colon - 1] == ']');
  std::string_view host = has_port ? text.substr(0, colon) : text;
  if (host.starts_with('[') && host.ends_with(']')) host = host.substr(1, host.size() - 2);
  int port = usual_port;
  const char* end = text.data() + text.size();
  if (has_port && std::from_chars(text.data() + colon + 1, end, port = 0).ptr != end) port = 0;
  if (host.empty() || host.find_first_of(" /") != std::string_view::npos || port < 1 || port > 65535) {
    fail("'{}' is not an address such as 192.168.1.20 or pi.local:{}", printable(text), usual_port);
  }
  return {std::string(host), port};
}

std::string Address::text() const {
  return host.find(':') == std::string::npos ? fmt::format("{}:{}", host, port) : fmt::format("[{}]:{}", host, port);
}

Address Address::resolved() const { return {numeric_hosts(host).front(), port}; }

std::string numeric_host(const sockaddr* address) {
  char text[NI_MAXHOST] = {};
  const socklen_t size = address->sa_family == AF_INET ? sizeof(sockaddr_in) : sizeof(sockaddr_in6);
  ::getnameinfo(address, size, text, sizeof text, nullptr, 0, NI_NUMERICHOST);
  return text;
}

std::vector<std::string> numeric_hosts(const std::string& name) {
  addrinfo wanted{};
  wanted.ai_socktype = SOCK_STREAM;
  addrinfo* found = nullptr;
  if (const int error = ::getaddrinfo(name.c_str(), nullptr, &wanted, &found); error != 0) {
    fail("the name {} is unknown on this network ({})", printable(name), ::gai_strerror(error));
  }
  const std::unique_ptr<addrinfo, void (*)(addrinfo*)> owner(found, ::freeaddrinfo);
  std::vector<std::string> hosts;
  for (const int family : {AF_INET, AF_INET6}) {
    for (const addrinfo* each = found; each != nullptr; each = each->ai_next) {
      const std::string host = numeric_host(each->ai_addr);
      if (each->ai_family == family && std::ranges::count(hosts, host) == 0) hosts.push_back(host);
    }
  }
  return hosts;
}

bool is_numeric_host(const std::string& host) {
  in6_addr number{};
  return ::inet_pton(AF_INET, host.c_str(), &number) == 1 || ::inet_pton(AF_INET6, host.c_str(), &number) == 1;
}

std::string host_name() {
  char name[256] = {};
  ::gethostname(name, sizeof name - 1);
  return name;
}

std::vector<std::string> broadcast_hosts() {
  std::vector<std::string> hosts;
  ifaddrs* first = nullptr;
  if (::getifaddrs(&first) != 0) return hosts;
  const std::unique_ptr<ifaddrs, void (*)(ifaddrs*)> owner(first, ::freeifaddrs);
  for (const ifaddrs* each = first; each != nullptr; each = each->ifa_next) {
    if (each->ifa_addr == nullptr || each->ifa_netmask == nullptr || each->ifa_addr->sa_family != AF_INET) continue;
    if ((each->ifa_flags & IFF_UP) == 0 || (each->ifa_flags & (IFF_BROADCAST | IFF_LOOPBACK)) == 0) continue;
    // An interface need not state its broadcast address.
    sockaddr_in all = *reinterpret_cast<const sockaddr_in*>(each->ifa_addr);
    all.sin_addr.s_addr |= ~reinterpret_cast<const sockaddr_in*>(each->ifa_netmask)->sin_addr.s_addr;
    const std::string host = numeric_host(reinterpret_cast<const sockaddr*>(&all));
    if (std::ranges::count(hosts, host) == 0) hosts.push_back(host);
  }
  return hosts;
}

UdpSocket::UdpSocket(int port) : descriptor_(::socket(AF_INET, SOCK_DGRAM, 0)) {
  const int on = 1;
  ::setsockopt(descriptor_.get(), SOL_SOCKET, SO_BROADCAST, &on, sizeof on);
  if (port != 0) ::setsockopt(descriptor_.get(), SOL_SOCKET, SO_REUSEADDR, &on, sizeof on);
#ifdef __APPLE__
  if (port != 0) ::setsockopt(descriptor_.get(), SOL_SOCKET, SO_REUSEPORT, &on, sizeof on);
#endif
  const sockaddr_in any = ipv4({"0.0.0.0", port});
  if (!descriptor_ || ::bind(descriptor_.get(), reinterpret_cast<const sockaddr*>(&any), sizeof any) != 0) {
    const std::string reason = last_system_error();
    fail("cannot listen on UDP port {}: {}", port, reason);
  }
}

void UdpSocket::send(const Address& to, std::span<const std::byte> bytes) const {
  const sockaddr_in target = ipv4(to);
  ::sendto(descriptor_.get(), bytes.data(), bytes.size(), MSG_DONTWAIT, reinterpret_cast<const sockaddr*>(&target),
           sizeof target);
}

std::optional<UdpSocket::Datagram> UdpSocket::receive(double seconds) const {
  pollfd waiting{descriptor_.get(), POLLIN, 0};
  if (::poll(&waiting, 1, std::max(0, static_cast<int>(seconds * 1000))) <= 0) return std::nullopt;
  std::vector<std::byte> bytes(kLargestDatagram);
  sockaddr_in sender{};
  socklen_t size = sizeof sender;
  const ssize_t count = ::recvfrom(descriptor_.get(), bytes.data(), bytes.size(), MSG_DONTWAIT,
                                   reinterpret_cast<sockaddr*>(&sender), &size);
  if (count < 0) return std::nullopt;
  bytes.resize(count);
  return Datagram{{numeric_host(reinterpret_cast<const sockaddr*>(&sender)), ntohs(sender.sin_port)}, std::move(bytes)};
}

}  // namespace caravan
