#include "text/tokenizer_files.h"

#include <algorithm>
#include <span>
#include <string>

#include "base/error.h"

namespace caravan {
namespace {

// Two formats share the name tokenizer.model. SentencePiece's starts with the byte of a newline and tiktoken's with
// a line such as "IQ== 0".
TokenizerFile either_model(const Path& path) {
  const File file(path);
  std::string start(std::min<uint64_t>(file.size(), 64), '\0');
  file.read(0, std::as_writable_bytes(std::span(start)));
  const bool ranked = start.substr(0, start.find_first_of("\r\n")).ends_with(" 0");
  return {ranked ? TokenizerFile::Kind::tiktoken : TokenizerFile::Kind::sentencepiece, path};
}

// llama2.c names a tokenizer that it trained by its size, as tok512.bin.
std::optional<Path> trained_tokenizer(const Path& folder) {
  std::optional<Path> found;
  std::error_code ignored;
  for (const auto& entry : std::filesystem::directory_iterator(folder, ignored)) {
    const std::string stem = entry.path().stem().string();
    const bool numbered = stem.size() > 3 && stem.find_first_not_of("0123456789", 3) == std::string::npos;
    if (!stem.starts_with("tok") || !numbered || entry.path().extension() != ".bin") continue;
    if (found) {
      fail("{} holds both {} and {}; copy the model's own to tokenizer.bin", folder.string(),
           found->filename().string(), entry.path().filename().string());
    }
    found = entry.path();
  }
  return found;
}

}  // namespace

std::optional<TokenizerFile> find_tokenizer_file(const Path& folder) {
  using enum TokenizerFile::Kind;
  if (const Path path = folder / "tokenizer.json"; is_present(path)) return TokenizerFile{json, path};
  if (const Path path = folder / "tokenizer.model"; is_present(path)) return either_model(path);
  if (const Path path = folder / "tokenizer.bin"; is_present(path)) return TokenizerFile{llama2c, path};
  if (const Path path = folder / "vocab.json"; is_present(path)) return TokenizerFile{vocab_and_merges, path};
  if (const std::optional<Path> path = trained_tokenizer(folder)) return TokenizerFile{llama2c, *path};
  // Meta's download of Llama 2 puts one tokenizer beside the folders of all its models.
  if (const Path path = folder / ".." / "tokenizer.model"; is_present(folder / "params.json") && is_present(path)) {
    return either_model(path);
  }
  return std::nullopt;
}

}  // namespace caravan
