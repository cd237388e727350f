#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "engine/engine.h"
#include "runtime/cluster_use.h"
#include "runtime/options.h"
#include "text/chat_template.h"
#include "text/tokenizer.h"

namespace caravan {

struct DeviceChoice;
struct Tenancy;

// `name` is a GGUF file, a folder or a hub name throughout. These two need and download no weights.
Tokenizer load_tokenizer(const std::string& name);
std::optional<ChatTemplate> load_chat_template(const std::string& name, const std::optional<Path>& replacement);

// A model that is planned, downloaded if need be, and in memory. Logs the plan and the device line.
class LoadedModel {
 public:
  // Without `chosen`, it chooses its own device.
  LoadedModel(const std::string& name, const LoadOptions& options, const Tenancy* tenancy = nullptr,
              const DeviceChoice* chosen = nullptr);
  ~LoadedModel();

  Engine& engine();
  // Read on first use, so that a model without them can still score ids.
  const Tokenizer& tokenizer();
  const std::optional<ChatTemplate>& chat_template();

  const ModelSpec& spec() const;
  std::string device() const;      // "cpu (AMD EPYC, avx512, 2 threads)"
  std::string type() const;        // "q8_0"
  uint64_t planned_bytes() const;  // on this machine
  std::string device_reason() const;
  GpuUse gpu() const;
  // Its GPU failed in a step. Nothing more can run until it is loaded again.
  bool is_broken() const;
  std::vector<DeviceUse> devices() const;
  uint64_t weight_bytes_per_token() const;
  double load_seconds() const;
  std::optional<ClusterUse> cluster() const;
  Traffic traffic() const;

 private:
  struct Parts;
  struct Setting;

  void load(const Setting& setting);

  std::unique_ptr<Parts> parts_;
};

}  // namespace caravan
