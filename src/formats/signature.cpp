#include "formats/signature.h"

#include <algorithm>
#include <string>

#include "base/encoding.h"
#include "base/error.h"
#include "base/stand_in.h"
#include "formats/foreign.h"
#include "formats/llama2c.h"

namespace caravan {
namespace {

std::string start_of(const File& file) {
  std::string start(std::min<uint64_t>(file.size(), 512), '\0');
  file.read(0, std::as_writable_bytes(std::span(start)));
  return start;
}

Format format_by_start(std::string_view start) {
  if (start.starts_with("GGUF")) return Format::gguf;
  // Eight bytes of length, whose upper half is zero, and then a JSON object.
  if (start.size() > 8 && start.compare(4, 5, "\0\0\0\0{", 5) == 0) return Format::safetensors;
  if (start.starts_with("PK\x03\x04")) return Format::zip;
  // Before pickles: a width of 640 starts with the same two bytes.
  if (starts_like_llama2c(start)) return Format::llama2c;
  if (start.size() >= 2 && start[0] == '\x80' && start[1] >= 2 && start[1] <= 5) return Format::pickle;
  return Format::unknown;
}

std::string_view describe(Format format) {
  switch (format) {
    case Format::gguf: return "a GGUF file";
    case Format::safetensors: return "a safetensors file";
    case Format::zip:
    case Format::pickle: return "a PyTorch checkpoint";
    case Format::llama2c: return "a llama2.c checkpoint";
    case Format::unknown: break;
  }
  return "a model file";
}

void refuse_known_strangers(const Path& path, std::string_view start) {
  refuse_stand_in(path, start);
  // "ggml", "ggmf", "ggjt" and "ggla", as little-endian numbers.
  for (const char* magic : {"lmgg", "fmgg", "tjgg", "algg"}) {
    if (start.starts_with(magic))
      fail("{} is in the old GGML format, which GGUF replaced; download a GGUF file", path.string());
  }
  // A FlatBuffer names its schema after its first offset.
  if (start.size() > 8 && start.compare(4, 3, "ET1") == 0) refuse_foreign(Foreign::executorch, path);
  if (const auto foreign = foreign_by_name(path)) refuse_foreign(*foreign, path);
}

}  // namespace

Format format_of(const File& file) { return format_by_start(start_of(file)); }

Format check_signature(const File& file, std::initializer_list<Format> wanted) {
  const std::string start = start_of(file);
  const Format format = format_by_start(start);
  if (std::ranges::find(wanted, format) != wanted.end()) return format;

  refuse_known_strangers(file.path(), start);
  const std::string path = file.path().string();
  if (format == Format::gguf) fail("{} is a GGUF file, despite its name; give the file itself as the model", path);
  if (format != Format::unknown) {
    fail("{} is {}, where {} is needed; give it its usual name, and give its folder as the model", path,
         describe(format), describe(*wanted.begin()));
  }
  if (start.size() <= 8) fail("{} is cut off after {} bytes; download it again", path, start.size());
  fail("{} is not {}: it starts with '{}'", path, describe(*wanted.begin()), printable(start, 32));
}

}  // namespace caravan
