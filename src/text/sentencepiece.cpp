#include "text/sentencepiece.h"

#include <algorithm>
#include <bit>
#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "base/encoding.h"
#include "base/error.h"
#include "text/gguf_tokens.h"
#include "text/space_marking.h"
#include "text/spelling.h"

namespace caravan {
namespace {

// Takes values from the front of a file's bytes.
class Cursor {
 public:
  explicit Cursor(std::string_view bytes) : rest_(bytes) {}

  bool done() const { return rest_.empty(); }

  std::string_view bytes(uint64_t count) {
    if (count > rest_.size()) damaged();
    return std::exchange(rest_, rest_.substr(count)).substr(0, count);
  }

  uint64_t little_endian(int size) {
    uint64_t value = 0;
    for (int index = 0; index < size; ++index) value |= uint64_t{byte()} << (8 * index);
    return value;
  }

  uint64_t varint() {
    uint64_t value = 0;
    for (int shift = 0; shift < 64; shift += 7) {
      const uint8_t next = byte();
      value |= uint64_t{next & 0x7FU} << shift;
      if (next < 0x80) return value;
    }
    damaged();
  }

  [[noreturn]] static void damaged() { fail("it is cut off, damaged or not a tokenizer; download it again"); }

 private:
  uint8_t byte() { return bytes(1).front(); }

  std::string_view rest_;
};

// One field of a protobuf message: a number of any width, or bytes.
struct Field {
  uint64_t tag = 0;
  uint64_t number = 0;
  std::string_view bytes;
};

Field next_field(Cursor& message) {
  const uint64_t key = message.varint();
  const uint64_t tag = key >> 3;
  switch (key & 7) {
    case 0: return {tag, message.varint()};
    case 1: return {tag, message.little_endian(8)};
    case 2: return {tag, 0, message.bytes(message.varint())};
    case 5: return {tag, message.little_endian(4)};
    default: Cursor::damaged();
  }
}

float as_float(uint64_t bits) { return std::bit_cast<float>(static_cast<uint32_t>(bits)); }

// The fields of SentencePiece's ModelProto that shape encoding, with its defaults.
struct Model {
  enum Algorithm : uint64_t { unigram = 1, bpe = 2, word = 3, character = 4 };

  StringList pieces;
  std::vector<double> scores;
  std::vector<TokenType> types;
  uint64_t algorithm = unigram;
  bool byte_fallback = false;
  bool marks_word_ends = false;
  std::string_view bos = "<s>";
  std::string_view eos = "</s>";
  std::string_view padding = "<pad>";
  std::string_view normalization;
  bool maps_characters = false;
  bool adds_prefix = true;
  bool removes_extra_spaces = true;
  bool marks_spaces = true;

  void add(std::string_view piece, double score, TokenType type) {
    pieces.push_back(piece);
    scores.push_back(score);
    types.push_back(type);
  }
};

void read_piece(Cursor message, Model& model) {
  std::string_view piece;
  float score = 0;
  TokenType type = TokenType::normal;
  while (!message.done()) {
    const Field field = next_field(message);
    if (field.tag == 1) piece = field.bytes;
    if (field.tag == 2) score = as_float(field.number);
    if (field.tag == 3) type = static_cast<TokenType>(field.number);
  }
  model.add(piece, score, type);
}

void read_trainer_spec(Cursor message, Model& model) {
  while (!message.done()) {
    const Field field = next_field(message);
    if (field.tag == 3) model.algorithm = field.number;
    if (field.tag == 24) model.marks_word_ends = field.number != 0;
    if (field.tag == 35) model.byte_fallback = field.number != 0;
    if (field.tag == 46) model.bos = field.bytes;
    if (field.tag == 47) model.eos = field.bytes;
    if (field.tag == 48) model.padding = field.bytes;
  }
}

void read_normalizer_spec(Cursor message, Model& model) {
  while (!message.done()) {
    const Field field = next_field(message);
    if (field.tag == 1) model.normalization = field.bytes;
    if (field.tag == 2) model.maps_characters = !field.bytes.empty();
    if (field.tag == 3) model.adds_prefix = field.number != 0;
    if (field.tag == 4) model.removes_extra_spaces = field.number != 0;
    if (field.tag == 5) model.marks_spaces = field.number != 0;
  }
}

void check_supported(const Model& model) {
  if (model.algorithm != Model::bpe) {
    const char* name = model.algorithm == Model::unigram ? "Unigram" : model.algorithm == Model::word ? "Word" : "Char";
    fail("the SentencePiece model '{}' is not supported; only BPE is", name);
  }
  if (model.maps_characters) {
    fail("the SentencePiece normalization '{}' is not supported; only identity is", printable(model.normalization));
  }
  if (model.marks_word_ends) fail("the SentencePiece option 'treat_whitespace_as_suffix' is not supported");
  if (!model.marks_spaces) fail("a SentencePiece model without 'escape_whitespaces' is not supported");
}

TextPipeline pipeline_of(const Model& model) {
  TextPipeline pipeline = space_marking_pipeline(model.adds_prefix ? SpacePrefix::every : SpacePrefix::none);
  if (model.removes_extra_spaces) {
    // At the end of a text, SentencePiece takes typed markers for spaces too.
    const Pattern extra = Pattern::regex(R"((?<![ \x{2581}])[ \x{2581}]++\z|\A +|(?<= ) +)");
    pipeline.normalizers.insert(pipeline.normalizers.begin(), replace_normalizer(extra, ""));
    pipeline.description = "SentencePiece with remove_extra_whitespaces";
  }
  return pipeline;
}

TokenizerSpec spec_of(Model model) {
  BpeOptions options{.byte_fallback = model.byte_fallback, .fuse_unknown = true};
  const auto unknown = std::ranges::find(model.types, TokenType::unknown);
  if (unknown != model.types.end()) options.unknown = static_cast<Token>(unknown - model.types.begin());
  TokenizerSpec spec{Bpe(Vocabulary(std::move(model.pieces)), options), pipeline_of(model)};
  spec.bpe.rank_by_score(model.scores);

  const Vocabulary& vocabulary = spec.bpe.vocabulary();
  for (Token id = 0; id < vocabulary.size(); ++id) {
    const TokenType type = model.types[id];
    if (type == TokenType::control || type == TokenType::unknown) {
      spec.added.push_back({.id = id, .content = std::string(vocabulary[id]), .special = true});
    } else if (type == TokenType::user_defined) {
      spec.added.push_back({.id = id, .content = std::string(vocabulary[id]), .normalized = true, .verbatim = true});
    } else if (type != TokenType::normal) {
      spec.bpe.withhold(id);
    }
  }
  spec.bos = vocabulary.find(model.bos);
  spec.eos = vocabulary.find(model.eos);
  spec.unused.padding = vocabulary.find(model.padding);
  spec.add_bos = true;
  return spec;
}

}  // namespace

TokenizerSpec read_sentencepiece(std::string_view bytes) {
  Model model;
  bool complete = false;  // the normalizer follows the pieces and the trainer's settings
  for (Cursor message(bytes); !message.done();) {
    const Field field = next_field(message);
    if (field.tag == 1) read_piece(Cursor(field.bytes), model);
    if (field.tag == 2) read_trainer_spec(Cursor(field.bytes), model);
    if (field.tag == 3) read_normalizer_spec(Cursor(field.bytes), model);
    complete = complete || field.tag == 3;
  }
  if (!complete) Cursor::damaged();
  check_supported(model);
  return spec_of(std::move(model));
}

TokenizerSpec read_llama2c_tokenizer(std::string_view bytes) {
  // The format fixes the first ids. It writes newlines around the control tokens and, in old files, bytes as text.
  constexpr std::string_view kFirst[] = {"<unk>", "<s>", "</s>"};
  constexpr size_t kFirstByte = std::size(kFirst);
  constexpr size_t kFirstPiece = kFirstByte + 256;

  Model model{.byte_fallback = true, .removes_extra_spaces = false};
  Cursor file(bytes);
  const uint64_t longest = file.little_endian(4);
  for (size_t id = 0; !file.done(); ++id) {
    const float score = as_float(file.little_endian(4));
    const std::string_view piece = file.bytes(file.little_endian(4));
    if (piece.size() > longest || (id == 0 && piece != kFirst[0])) Cursor::damaged();
    if (id < kFirstByte) {
      model.add(kFirst[id], score, id == 0 ? TokenType::unknown : TokenType::control);
    } else if (id < kFirstPiece) {
      model.add(fallback_spelling(id - kFirstByte), score, TokenType::byte);
    } else {
      model.add(with_markers(piece), score, TokenType::normal);
    }
  }
  if (model.pieces.size() < kFirstPiece) Cursor::damaged();
  return spec_of(std::move(model));
}

}  // namespace caravan
