#include "server/request_memory.h"

namespace caravan {
namespace {

// The body, its parsed strings, the template's copy, the prompt and its ids.
constexpr uint64_t kCostOfByte = 8;

// However short, a value is a node in each of several trees. These are told by the marks outside strings.
uint64_t cost_of_mark(char byte) {
  switch (byte) {
    case ',': return 192;
    case ':': return 512;
    case '[':
    case '{': return 1024;
    default: return 0;
  }
}

}  // namespace

uint64_t BodyCost::of(std::string_view bytes) {
  uint64_t cost = bytes.size() * kCostOfByte;
  for (const char byte : bytes) {
    if (is_escaped_) {
      is_escaped_ = false;
    } else if (byte == '"') {
      in_string_ = !in_string_;
    } else if (in_string_) {
      is_escaped_ = byte == '\\';
    } else {
      cost += cost_of_mark(byte);
    }
  }
  return cost;
}

bool RequestCharge::take(uint64_t limit) {
  uint64_t total = memory_.held_;
  uint64_t share = 0;
  do {
    share = total - held_ + estimate_ <= limit ? estimate_ : 0;
  } while (!memory_.held_.compare_exchange_weak(total, total - held_ + share));
  held_ = share;
  return share == estimate_;
}

}  // namespace caravan
