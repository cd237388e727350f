#pragma once

#include <memory>

#include "base/file.h"
#include "cluster/messages.h"

namespace caravan {

// The device that a worker lends.
class Lender {
 public:
  virtual ~Lender() = default;

  virtual DeviceFacts describe(const Sample& sample) = 0;
  virtual std::unique_ptr<Backend> open_backend(const Assignment& assignment) = 0;

  int threads = 1;
  Path block_folder;
  uint64_t disk_cap = 0;
};

// A worker's side of one session. Returns why it ended, with everything that it held let go.
std::string serve(Transport& transport, Lender& lender);

}  // namespace caravan
