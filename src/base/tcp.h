#pragma once

#include <cstddef>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "base/descriptor.h"
#include "base/latch.h"
#include "base/network.h"

namespace caravan {

// One end of a connection. Small writes go out at once.
class TcpStream {
 public:
  explicit TcpStream(Descriptor socket, std::string peer = "");

  // How many bytes came: 0 once the peer has closed, and nothing after `seconds` or once `stop` is set.
  std::optional<size_t> read(std::span<char> into, double seconds, const Latch* stop = nullptr) const;
  // False if the peer has closed, or took nothing for `patience` seconds.
  bool write(std::string_view bytes, double patience) const;
  void end_writing() const;
  const std::string& peer() const { return peer_; }

 private:
  Descriptor socket_;
  std::string peer_;
};

class TcpListener {
 public:
  // Listens on each of `hosts` that this machine has. They are numbers. Port 0 takes a free one.
  TcpListener(const std::vector<std::string>& hosts, int port);

  int port() const { return port_; }
  // Nothing once `stop` is set.
  std::optional<TcpStream> accept(const Latch& stop) const;

 private:
  std::vector<Descriptor> sockets_;
  int port_;
};

}  // namespace caravan
