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
  // Global, since the module's own libraries may load plug-ins that need their symbols.
  void* module = ::dlopen((program_path().parent_path() / file_name).c_str(), RTLD_NOW | RTLD_GLOBAL);
  const void* found = module == nullptr ? nullptr : ::dlsym(module, symbol);
  if (found == nullptr) fail("{} cannot be loaded ({})", file_name, ::dlerror());
  return found;
}

}  // namespace caravan
