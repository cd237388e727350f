#pragma once

#include <nlohmann/json.hpp>

#include <random>

#include "chat/joined_reply.h"
#include "chat/preparer.h"
#include "chat/tiny_vocabulary.h"

namespace caravan {

inline std::shared_ptr<const Json> json(std::string_view text) {
  return std::make_shared<Json>(parse_json(text, "a test"));
}

// A vocabulary and a chat template. The test writes the replies, under the constraints of their requests.
struct Model : TinyVocabulary {
  explicit Model(const std::string& source, const std::vector<std::string>& controls = kCallTags,
                 const std::vector<std::string>& words = {">x", "\n\n"})
      : TinyVocabulary(controls, words), preparer(tokenizer, ChatTemplate::from_gguf(metadata, source)) {}

  std::string prompt(const Chat& chat) const { return preparer.prompt({chat}).text; }

  std::vector<float> masked(Constraint* constraint) const {
    std::vector<float> logits(tokenizer.size() + 2);
    if (constraint && constraint->is_active()) constraint->mask(logits);
    return logits;
  }

  // The reply's summary, or "!" and the start of `text` up to the first token that is forbidden.
  std::string write(const Request& request, const std::string& text) const {
    PreparedRequest prepared = preparer.prepare(request, 4096);
    Constraint* constraint = prepared.generation.constraint.get();
    JoinedReply reply;
    std::string written = "!";
    for (const Token token : spell(text + "</s>")) {
      written += tokenizer.piece(token);
      if (masked(constraint)[token] == kForbidden) return written;
      if (constraint) constraint->accept(token);
      reply.add(prepared.decoder.push(token, token == id("</s>")));
    }
    return reply.summary();
  }

  // Writes `start`, then any tokens that are allowed.
  JoinedReply babble(const Request& request, const std::string& start, unsigned seed) const {
    PreparedRequest prepared = preparer.prepare(request, 4096);
    std::mt19937 random(seed);
    std::vector<Token> ids = spell(start);
    JoinedReply reply;
    for (size_t step = 0; step < 5000; ++step) {
      const std::vector<float> logits = masked(prepared.generation.constraint.get());
      std::vector<Token> allowed;
      for (Token token = 0; token < std::ssize(logits); ++token) {
        if (logits[token] != kForbidden) allowed.push_back(token);
      }
      const Token token = step < ids.size() ? ids[step] : allowed.at(random() % allowed.size());
      prepared.generation.constraint->accept(token);
      reply.add(prepared.decoder.push(token, prepared.decoder.is_end(token)));
      if (prepared.decoder.is_end(token)) return reply;
    }
    ADD_FAILURE() << "no end after " << reply.summary();
    return reply;
  }

  Preparer preparer;
};

}  // namespace caravan
