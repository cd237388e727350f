#pragma once

#include <string_view>

// Each takes any bytes. It returns if they were used, or refused with an Error; anything else is a finding.
// docs/fuzzing.md gives the form of each one's input.
namespace caravan::fuzz {

void model_files(std::string_view input);
void tokenizer(std::string_view input);
void jinja_template(std::string_view input);
void constraint(std::string_view input);
void api(std::string_view input);
void cluster(std::string_view input);

}  // namespace caravan::fuzz
