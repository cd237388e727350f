#pragma once

#include <initializer_list>
#include <string>

#include "base/file.h"

namespace caravan {

// The value of the first of `names` that is set and not empty.
std::string variable(std::initializer_list<const char*> names);
// HOME, or else the account's folder: services and containers often run without that variable.
Path user_folder();
// A variable's value as a path. No shell expands a leading ~ in a Dockerfile or an .env file, so this does.
Path path_or(const std::string& value, const Path& fallback);

}  // namespace caravan
