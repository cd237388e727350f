#pragma once

#include <cstddef>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/descriptor.h"

struct sockaddr;

namespace caravan {

struct Address {
  std::string host;
  int port = 0;

  // "host", "host:port" or "[IPv6]:port". Throws, naming the fault.
  static Address parse(std::string_view text, int usual_port);
  std::string text() const;
  bool is_loopback() const { return host.starts_with("127.") || host == "::1"; }
  // With the host as a number, IPv4 if it has one. Throws if the name is unknown.
  Address resolved() const;

  bool operator==(const Address&) const = default;
};

std::string numeric_host(const sockaddr* address);
// Every address of `name`, IPv4 first. Throws if the name is unknown.
std::vector<std::string> numeric_hosts(const std::string& name);
bool is_numeric_host(const std::string& host);

std::string host_name();
// One for each network that this machine is on, and one for the machine itself.
std::vector<std::string> broadcast_hosts();

// IPv4 datagrams. Several programs may listen on one port, and each then gets every broadcast.
class UdpSocket {
 public:
  explicit UdpSocket(int port = 0);

  // A datagram may be lost anyway, so a failure is not reported.
  void send(const Address& to, std::span<const std::byte> bytes) const;
  struct Datagram {
    Address sender;
    std::vector<std::byte> bytes;
  };
  std::optional<Datagram> receive(double seconds) const;

 private:
  Descriptor descriptor_;
};

}  // namespace caravan
