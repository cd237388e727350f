#pragma once

#include <span>
#include <string_view>

namespace caravan {

struct WebFile {
  std::string_view name;
  std::string_view bytes;
};

// The files of web/, built into the program by cmake/EmbedWeb.cmake.
std::span<const WebFile> web_files();

}  // namespace caravan
