#include "cli/output.h"

#include <cerrno>
#include <string>

#include "base/descriptor.h"
#include "base/environment.h"
#include "base/error.h"
#include "base/terminal.h"

namespace caravan {
namespace {

// The escapes are JSON's, so a JSON document keeps its meaning.
std::string escape_controls(std::string_view text) {
  std::string shown;
  for (size_t at = 0; at < text.size(); ++at) {
    const auto byte = static_cast<unsigned char>(text[at]);
    const auto next = static_cast<unsigned char>(at + 1 < text.size() ? text[at + 1] : 0);
    if (byte == '\r') continue;
    if (byte == 0xC2 && next >= 0x80 && next < 0xA0) {  // U+0080 to U+009F hold one-character forms of ESC [ and ESC ]
      shown += fmt::format("\\u{:04x}", next);
      ++at;
    } else if ((byte < ' ' && byte != '\n' && byte != '\t') || byte == 0x7F) {
      shown += fmt::format("\\u{:04x}", byte);
    } else {
      shown += text[at];
    }
  }
  return shown;
}

bool write_to(std::FILE* stream, std::string_view text, Colour colour) {
  std::string bytes = is_terminal(stream) ? escape_controls(text) : std::string(text);
  // Each write ends its own colour, so that none outlasts the program.
  if (colour != Colour::plain && shows_colours(stream))
    bytes = fmt::format("\x1b[{}m{}\x1b[0m", static_cast<int>(colour), bytes);
  if (std::fwrite(bytes.data(), 1, bytes.size(), stream) == bytes.size() && std::fflush(stream) == 0) return true;
  if (errno != EINTR) return false;
  std::clearerr(stream);  // Ctrl-C in a chat, on which the terminal discards pending output anyway
  return true;
}

}  // namespace

bool shows_colours(std::FILE* stream) {
  return is_terminal(stream) && variable({"NO_COLOR"}).empty() && variable({"TERM"}) != "dumb";
}

void write_output(std::string_view text, Colour colour) {
  if (write_to(stdout, text, colour)) return;
  if (errno == EPIPE) throw OutputClosed();
  fail("cannot write to standard output: {}", last_system_error());
}

void write_aside(std::string_view text, Colour colour) { write_to(stderr, text, colour); }

void report_error(std::string_view message) { write_aside(fmt::format("caravan: {}\n", message)); }

}  // namespace caravan
