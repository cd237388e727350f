// Usage: fuzz_replay FOLDER
// Gives each file in FOLDER/TARGET to that target. A fault ends the program, just after the file's name. Up to any
// dot, that name holds words of the error that the input must get, with hyphens for spaces, or is "accepted".

#include <sys/resource.h>

#include <algorithm>
#include <map>

#include "base/log.h"
#include "harness.h"
#include "targets.h"

int main(int count, char** arguments) {
  using namespace caravan;
  using namespace caravan::fuzz;
  const std::map<Path, void (*)(std::string_view)> targets = {{"gguf", model_files},
                                                              {"safetensors", model_files},
                                                              {"pytorch", model_files},
                                                              {"tokenizer", tokenizer},
                                                              {"jinja", jinja_template},
                                                              {"constraint", constraint},
                                                              {"api", api},
                                                              {"cluster", cluster}};
  constexpr rlimit kSeconds{10, 10};
  constexpr long kMostKilobytes = 200 << 10;

  require(count == 2, "the one argument is a folder");
  set_verbosity(Verbosity::quiet);
  setrlimit(RLIMIT_CPU, &kSeconds);
  int replayed = 0;
  for (const auto& entry : std::filesystem::recursive_directory_iterator(arguments[1])) {
    if (!entry.is_regular_file()) continue;
    fmt::print(stderr, "{}\n", entry.path().string());
    refusals.clear();
    targets.at(entry.path().parent_path().filename())(read_file(entry.path(), 1 << 20));
    std::string words = entry.path().stem().string();
    std::ranges::replace(words, '-', ' ');
    require(words == "accepted" ? refusals.empty() : refusals.find(words) != std::string::npos,
            fmt::format("the error is the one that the file is named for, not \"{}\"", refusals));
    rusage usage{};
    getrusage(RUSAGE_SELF, &usage);
#ifdef __APPLE__
    usage.ru_maxrss /= 1024;
#endif
    require(usage.ru_maxrss < kMostKilobytes, "a small input takes little memory");
    ++replayed;
  }
  require(replayed > 0, "there are inputs to replay");
}
