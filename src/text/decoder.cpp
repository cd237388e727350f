#include "text/decoder.h"

#include <utility>

#include "text/spelling.h"

namespace caravan {

Decoder::Step byte_level_decoder() {
  return [](std::string& token) {
    std::string bytes;
    if (append_from_byte_level(bytes, token)) token = bytes;
  };
}

Decoder::Step byte_fallback_decoder() {
  return [](std::string& token) {
    if (const auto byte = fallback_byte(token)) token.assign(1, static_cast<char>(*byte));
  };
}

Decoder::Step replace_decoder(Pattern pattern, std::string replacement) {
  return [pattern = std::move(pattern), replacement = std::move(replacement)](std::string& token) {
    std::string out;
    size_t copied = 0;
    const auto replace = [&](ByteRange match) {
      out.append(token, copied, match.begin - copied).append(replacement);
      copied = match.end;
    };
    pattern.for_each_match(token, std::cref(replace));
    token.replace(0, copied, out);
  };
}

}  // namespace caravan
