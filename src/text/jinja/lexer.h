#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace caravan::jinja {

enum class LexemeKind : uint8_t { kText, kName, kString, kInteger, kReal, kSymbol, kEnd };

// Tags open and close with the symbols {{ }} and {% %}, whatever their white-space controls.
struct Lexeme {
  LexemeKind kind;
  std::string text;  // a string's is unescaped, and a number's has no underscores
  int line;
};

// With Jinja's trim_blocks and lstrip_blocks. The last lexeme is kEnd.
std::vector<Lexeme> lex(std::string_view source);

}  // namespace caravan::jinja
