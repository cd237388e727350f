#include "targets.h"
#include "text/chat_template.h"
#include "text/grammar/matcher.h"
#include "tokenizer_use.h"

namespace caravan::fuzz {

void tokenizer(std::string_view input) {
  const Folder folder(input);
  succeeds([&] { ChatTemplate::from_folder(folder.path(), std::nullopt); });
  succeeds([&] {
    const Tokenizer read = Tokenizer::from_folder(folder.path());
    const std::string_view text = parts_of(input).back().substr(0, 300);
    use_tokenizer(read, text);
    index_tokens(read);
    // Finding its pipeline's name takes a hundred times as long as the rest.
    if (input.size() % 16 == 0) use_tokenizer(Tokenizer::from_gguf(read.gguf_keys(read.size() + 1)), text);
  });
}

}  // namespace caravan::fuzz
