#include "cli/entropy_colours.h"

#include <fmt/core.h>

#include <algorithm>
#include <span>

#include "text/unicode.h"

namespace caravan {
namespace {

struct Band {
  float from;  // bits
  Colour colour;
};

constexpr Band kBands[] = {
    {0, Colour::green}, {0.5F, Colour::cyan}, {1.5F, Colour::yellow}, {3, Colour::red}, {5, Colour::magenta}};

Colour colour_of(std::span<const float> entropies) {
  Colour colour = kBands[0].colour;
  for (const Band& band : kBands) {
    if (std::ranges::any_of(entropies, [&](float entropy) { return entropy >= band.from; })) colour = band.colour;
  }
  return colour;
}

}  // namespace

void EntropyColours::add_token(std::string_view piece, float entropy) {
  unshown_ += piece;
  entropies_.resize(unshown_.size(), entropy);
}

std::vector<EntropyColours::Run> EntropyColours::divide(std::string_view text) {
  if (text.empty()) return {};
  const size_t start = unshown_.find(text);
  std::vector<Run> runs;
  if (start == std::string::npos) {  // bytes that are no character were replaced
    runs.push_back({text, colour_of(entropies_)});
    *this = {};
    return runs;
  }
  for (size_t at = 0, size = 0; at < text.size(); at += size) {
    size = unicode::first_character(text.substr(at)).size;
    const Colour colour = colour_of(std::span(entropies_).subspan(start + at, size));
    if (runs.empty() || runs.back().colour != colour) runs.push_back({text.substr(at, 0), colour});
    runs.back().text = {runs.back().text.data(), runs.back().text.size() + size};
  }
  unshown_.erase(0, start + text.size());
  entropies_.erase(entropies_.begin(), entropies_.end() - std::ssize(unshown_));
  return runs;
}

void print_entropy_legend() {
  write_aside("Entropy in bits:");
  for (const Band* band = std::begin(kBands); band != std::end(kBands); ++band) {
    const std::string end = band + 1 == std::end(kBands) ? " or more" : fmt::format(" to {}", band[1].from);
    write_aside("  ");
    write_aside(fmt::format("{}{}", band->from, end), band->colour);
  }
  write_aside("\n");
}

}  // namespace caravan
