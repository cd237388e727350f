#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "base/error.h"
#include "base/file.h"
#include "chat/request.h"
#include "runtime/options.h"
#include "runtime/worker.h"
#include "server/server.h"

namespace caravan {

// A wrong command line, which has an exit status of its own.
class UsageError : public Error {
 public:
  using Error::Error;
};

inline constexpr uint64_t kInputLimit = uint64_t{64} << 20;

struct CommonArguments {
  std::string model;
  LoadOptions load;
  bool json = false;
};

struct RunArguments {
  std::optional<std::string> prompt;
  std::optional<std::string> system;
  std::optional<Path> schema;
  bool raw = false;
  Request request;  // all but its input
  int samples = 1;
  bool stats = false;
  bool uncertainty = false;
};

struct ServeArguments {
  ServerOptions server;
  HostOptions host;  // all but its model and its loading options
};

struct TokenizeArguments {
  bool chat = false;
};

struct EvalArguments {
  std::optional<Path> text;
  std::optional<Path> ids;
  std::optional<std::string> against;
  std::optional<Path> logits;
};

struct BenchArguments {
  int prefill = 512;
  int decode = 64;
  int depth = 0;
  int sequences = 1;
  int repeat = 3;
};

struct QuantizeArguments {
  Path output;
  std::string type;  // in lower case
};

struct RemoveArguments {
  bool yes = false;
  bool copies_only = false;
};

struct ClusterArguments {
  std::string key;
  bool force = false;
};

void run_command(const CommonArguments& common, const RunArguments& given);
void serve_command(const CommonArguments& common, const ServeArguments& arguments);
void tokenize_command(const CommonArguments& common, const TokenizeArguments& arguments);
void eval_command(const CommonArguments& common, const EvalArguments& arguments);
void bench_command(const CommonArguments& common, const BenchArguments& arguments);
// With no model, describes the machine alone.
void doctor_command(const CommonArguments& common);
void quantize_command(const CommonArguments& common, const QuantizeArguments& arguments);
void pull_command(const CommonArguments& common);
void list_command(const CommonArguments& common);
void show_command(const CommonArguments& common);
void remove_command(const CommonArguments& common, const RemoveArguments& arguments);
void cluster_init_command(const CommonArguments& common, const ClusterArguments& arguments);
void cluster_join_command(const CommonArguments& common, const ClusterArguments& arguments);
void cluster_status_command(const CommonArguments& common);

}  // namespace caravan
