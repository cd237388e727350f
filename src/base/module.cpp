#include "base/module.h"

#include <dlfcn.h>
#ifdef __APPLE__
#include <mach-o/dyld.h>
#endif

#include "base/error.h"
#include "base/file.h"

namespace caravan {
namespace {

Path program_path() {
  std::error_code ignored;
#ifdef __APPLE__
  char path[4096] = {};
  uint32_t size = sizeof path;
  _NSGetExecutablePath(path, &size);
  return std::filesystem::canonical(path, ignored);
#else
  return std::filesystem::canonical("/proc/self/exe", ignored);
#endif
}

}  // namespace

const void* load_module(const char* file_name, const char* symbol) {
  const Path folder = program_path().parent_path();
  const Path installed = folder.parent_path() / "lib" / "caravan" / file_name;
  const Path path = is_present(folder / file_name) ? folder / file_name : installed;
  // Global, since the module's own libraries may load plug-ins that need their symbols.
  void* module = ::dlopen(path.c_str(), RTLD_NOW | RTLD_GLOBAL);
  const void* found = module == nullptr ? nullptr : ::dlsym(module, symbol);
  if (found == nullptr) fail("{} cannot be loaded ({})", file_name, ::dlerror());
  return found;
}

void* load_system_library(const char* name, int version, const char* symbol) {
#ifdef __APPLE__
  const std::string file = fmt::format("lib{}.{}.dylib", name, version);
  // The system does not look in Homebrew's folders.
  const std::string paths[] = {file, "/opt/homebrew/lib/" + file, "/usr/local/lib/" + file};
#else
  const std::string paths[] = {fmt::format("lib{}.so.{}", name, version)};
#endif
  std::string first_error;
  for (const std::string& path : paths) {
    void* library = ::dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
    if (void* found = library == nullptr ? nullptr : ::dlsym(library, symbol)) return found;
    if (const char* error = ::dlerror(); error != nullptr && first_error.empty()) first_error = error;
  }
  throw Error(first_error);
}

}  // namespace caravan
