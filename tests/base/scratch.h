#pragma once

#include <gmock/gmock.h>
#include <unistd.h>

#include <fstream>
#include <string>
#include <string_view>

#include "base/error.h"
#include "base/file.h"

namespace caravan {

// A temporary folder, with a space and an accent in its name as users' folders have.
class Scratch {
 public:
  Scratch() {
    std::string name = (std::filesystem::temp_directory_path() / "caravan tést XXXXXX").string();
    if (mkdtemp(name.data()) == nullptr) fail("cannot create {}", name);
    path_ = name;
  }
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;
  ~Scratch() {
    std::error_code ignored;
    std::filesystem::remove_all(path_, ignored);
  }

  const Path& path() const { return path_; }

  Path write(const Path& name, std::string_view bytes) const {
    Path file = path_ / name;
    std::filesystem::create_directories(file.parent_path());
    std::filesystem::remove(file);  // overwriting makes some file systems wait for the disk
    std::ofstream(file, std::ios::binary) << bytes;
    return file;
  }

 private:
  Path path_;
};

// The message of the Error that `action` throws; empty if it throws none. Other exceptions fail the test.
template <class Action>
std::string error_of(Action action) {
  try {
    action();
  } catch (const Error& error) {
    return error.what();
  }
  return {};
}

#define EXPECT_ERROR(expression, words) EXPECT_THAT(error_of([&] { (void)(expression); }), testing::HasSubstr(words))

}  // namespace caravan
