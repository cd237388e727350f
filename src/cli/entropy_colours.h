#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "cli/output.h"

namespace caravan {

// Gives each character of a reply the colour of its token's entropy. Text may come some tokens late, or never.
class EntropyColours {
 public:
  struct Run {
    std::string_view text;
    Colour colour;
  };

  void add_token(std::string_view piece, float entropy);
  // `text` is the next that the reply shows, and the runs point into it.
  std::vector<Run> divide(std::string_view text);

 private:
  std::string unshown_;
  std::vector<float> entropies_;  // of each byte of `unshown_`
};

// Says on standard error what the colours mean.
void print_entropy_legend();

}  // namespace caravan
