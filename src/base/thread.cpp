#include "base/thread.h"

#include <sys/resource.h>
#include <unistd.h>

#ifdef __GLIBC__
#include <malloc.h>
#endif

#include <algorithm>
#include <system_error>
#include <utility>

#include "base/error.h"

namespace caravan {

SizedThread::SizedThread(size_t stack_bytes, std::function<void()> work) : work_(std::move(work)) {
  const auto run = [](void* address) -> void* {
    auto* self = static_cast<SizedThread*>(address);
    self->work_();
    self->has_ended_ = true;
    return nullptr;
  };
  pthread_attr_t attributes;
  ::pthread_attr_init(&attributes);
  ::pthread_attr_setstacksize(&attributes, stack_bytes);
  const int error = ::pthread_create(&handle_, &attributes, run, this);
  ::pthread_attr_destroy(&attributes);
  if (error != 0) fail("cannot start a thread: {}", std::generic_category().message(error));
}

SizedThread::~SizedThread() { ::pthread_join(handle_, nullptr); }

int process_id() { return ::getpid(); }

void prepare_for_many_threads() {
#ifdef __GLIBC__
  // Each of up to eight arenas a core would keep what its own threads freed, and 64 MiB of address space.
  mallopt(M_ARENA_MAX, 1);
  // Left to itself this threshold rises to 32 MiB, and freed blocks under it stay resident.
  mallopt(M_MMAP_THRESHOLD, 1 << 20);
  mallopt(M_TRIM_THRESHOLD, 4 << 20);
#endif
  // macOS starts a program with 256.
  constexpr rlim_t kWantedFiles = 1024;
  rlimit files{};
  if (::getrlimit(RLIMIT_NOFILE, &files) != 0 || files.rlim_cur >= kWantedFiles) return;
  files.rlim_cur = std::min(kWantedFiles, files.rlim_max);
  ::setrlimit(RLIMIT_NOFILE, &files);
}

}  // namespace caravan
