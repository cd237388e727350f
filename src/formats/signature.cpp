#include "formats/signature.h"

#include <algorithm>
#include <string>

#include "base/encoding.h"
#include "base/error.h"
#include "base/stand_in.h"

namespace caravan {

void check_signature(const File& file, Format format) {
  std::string start(std::min<uint64_t>(file.size(), 512), '\0');
  file.read(0, std::as_writable_bytes(std::span(start)));
  const bool is_gguf = start.starts_with("GGUF");
  // Eight bytes of length, whose upper half is zero, and then a JSON object.
  const bool is_safetensors = !is_gguf && start.size() > 8 && start.compare(4, 5, "\0\0\0\0{", 5) == 0;
  if (format == Format::gguf ? is_gguf : is_safetensors) return;

  refuse_stand_in(file.path(), start);
  const std::string path = file.path().string();
  if (is_gguf) fail("{} is a GGUF file, despite its name; give the file itself as the model", path);
  if (is_safetensors)
    fail("{} is a safetensors file; give its folder, which also holds config.json, as the model", path);
  // "ggml", "ggmf", "ggjt" and "ggla", as little-endian numbers.
  for (const char* magic : {"lmgg", "fmgg", "tjgg", "algg"}) {
    if (start.starts_with(magic)) fail("{} is in the old GGML format, which GGUF replaced; download a GGUF file", path);
  }
  if (start.starts_with("PK\x03\x04") || start.starts_with("\x80\x02")) {
    fail("{} is a PyTorch checkpoint or a ZIP archive; use the model's safetensors or GGUF files", path);
  }
  if (start.size() <= 8) fail("{} is cut off after {} bytes; download it again", path, start.size());
  fail("{} is not a {} file: it starts with '{}'", path, format == Format::gguf ? "GGUF" : "safetensors",
       printable(start, 32));
}

}  // namespace caravan
