#include "formats/header_reader.h"

#include <algorithm>

#include "base/error.h"
#include "base/size.h"

namespace caravan {
namespace {

constexpr size_t kBufferBytes = 1 << 16;
// The largest vocabularies in use take about 40 MiB.
constexpr uint64_t kMaxHeaderMemory = uint64_t{128} << 20;

}  // namespace

void HeaderReader::seek(uint64_t offset) {
  if (offset > file_.size()) fail_damaged("it points beyond its end");
  buffer_.clear();
  buffer_start_ = offset;
  used_ = 0;
}

std::string HeaderReader::bytes(uint64_t length) {
  expect(length, 1, 1);
  return {take(length), static_cast<size_t>(length)};
}

void HeaderReader::expect(uint64_t count, size_t least_file_bytes, size_t memory_bytes) {
  // Tested first, so that the products below cannot overflow.
  if (count > kMaxHeaderMemory) {
    fail_damaged(fmt::format("it claims a length of {}, past the limit of {}", count, format_size(kMaxHeaderMemory)));
  }
  if (count * least_file_bytes > file_.size() - position()) {
    throw HeaderCutOff(fmt::format("{} is cut off: it ends inside its header, after {}; download it again",
                                   file_.path().string(), format_size(file_.size())));
  }
  memory_claimed_ += count * memory_bytes;
  if (memory_claimed_ > kMaxHeaderMemory) {
    fail_damaged(fmt::format("it needs more than the limit of {} of memory", format_size(kMaxHeaderMemory)));
  }
}

void HeaderReader::fail_damaged(std::string_view problem) const {
  fail("{} has a damaged header (near byte {}): {}; download it again", file_.path().string(), position(), problem);
}

void HeaderReader::refill(size_t least_bytes) {
  expect(least_bytes, 1, 0);
  buffer_start_ = position();
  used_ = 0;
  buffer_.resize(std::min<uint64_t>(std::max(least_bytes, kBufferBytes), file_.size() - buffer_start_));
  file_.read(buffer_start_, std::as_writable_bytes(std::span(buffer_)));
}

}  // namespace caravan
