# A script. Writes OUTPUT, which defines server/web_files.h's list with the bytes of FILES.
set(rows "")
foreach(path IN LISTS FILES)
  get_filename_component(name "${path}" NAME)
  file(READ "${path}" digits HEX)
  string(REGEX REPLACE "(..)" "\\\\x\\1" bytes "${digits}")
  string(APPEND rows "      {\"${name}\", \"${bytes}\"sv},\n")
endforeach()

file(WRITE "${OUTPUT}" "#include \"server/web_files.h\"

#include <vector>

std::span<const caravan::WebFile> caravan::web_files() {
  using namespace std::literals;
  static const std::vector<WebFile> files = {
${rows}  };
  return files;
}
")
