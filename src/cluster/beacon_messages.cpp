#include "cluster/beacon_messages.h"

#include "cluster/archive.h"

namespace caravan {
namespace {

enum class Kind : uint8_t { question, answer };

Bytes with_signature(const Digest& secret, Bytes body) {
  const Digest signature = hmac_sha256(secret, body);
  body.insert(body.end(), signature.begin(), signature.end());
  return body;
}

bool read_fields(const Digest& secret, std::span<const std::byte> datagram, Kind kind, auto&... values) {
  if (datagram.size() <= sizeof(Digest)) return false;
  const std::span<const std::byte> body = datagram.first(datagram.size() - sizeof(Digest));
  if (!same_digest(hmac_sha256(secret, body), Unpacker(datagram.last(sizeof(Digest))).next<Digest>())) return false;
  Unpacker fields(body);
  if (fields.next<Kind>() != kind) return false;
  try {
    fields(values...);
    return true;
  } catch (const Error&) {
    return false;
  }
}

}  // namespace

Bytes signed_question(const Digest& secret, const Digest& nonce) {
  return with_signature(secret, packed(Kind::question, nonce));
}

Bytes signed_answer(const Digest& secret, const BeaconAnswer& answer) {
  return with_signature(secret,
                        packed(Kind::answer, answer.nonce, answer.identity, answer.address.host, answer.address.port));
}

std::optional<Digest> read_question(const Digest& secret, std::span<const std::byte> datagram) {
  Digest nonce;
  return read_fields(secret, datagram, Kind::question, nonce) ? std::optional(nonce) : std::nullopt;
}

std::optional<BeaconAnswer> read_answer(const Digest& secret, std::span<const std::byte> datagram) {
  BeaconAnswer answer;
  auto& [nonce, identity, address] = answer;
  const bool is_whole = read_fields(secret, datagram, Kind::answer, nonce, identity, address.host, address.port);
  return is_whole ? std::optional(answer) : std::nullopt;
}

}  // namespace caravan
