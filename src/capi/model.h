#pragma once

#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "capi/boundary.h"
#include "runtime/host.h"

namespace caravan::capi {

// One loaded model. Its handle and its streams share it.
class Model {
 public:
  // Throws LoadFailure or Cancelled.
  static std::shared_ptr<Model> load(HostOptions options, const GoOn& go_on);
  explicit Model(HostOptions options);

  // Throws in a forked child, where the threads that would answer do not exist.
  void check_process() const;
  bool is_forked() const;
  // Loads the model again if its device failed.
  Ticket enter(const GoOn& go_on = {});

  std::string describe();
  std::vector<Token> tokenize(std::string_view text, int flags);
  std::string detokenize(std::span<const Token> ids, int flags);
  // One row for each text.
  std::vector<float> embed(std::span<const std::string_view> texts, bool truncates, const GoOn& go_on);

 private:
  int process_;
  Host host_;
};

}  // namespace caravan::capi
