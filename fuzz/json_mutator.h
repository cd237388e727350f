#pragma once

#include <random>
#include <string>

namespace caravan::fuzz {

// Changes, adds or drops one member of a JSON object anywhere in `text`, and leaves it well formed, as changes of bytes
// seldom do. New members and values come from earlier texts. False if it finds no member.
bool mutate_json(std::string& text, std::minstd_rand& random);

}  // namespace caravan::fuzz
