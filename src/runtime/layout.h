#pragma once

#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "formats/gguf.h"
#include "hub/hub.h"
#include "model/spec.h"
#include "text/chat_template.h"
#include "text/tokenizer.h"

namespace caravan {

using Outline = std::pair<ModelSpec, TensorTable>;
using OpenModel = std::pair<ModelSpec, std::unique_ptr<TensorSource>>;

// One way of storing a model in files. ModelFiles says what each function gives. Making one reads nothing, so a fault
// in the weights does not stop the tokenizer from loading.
class Layout {
 public:
  virtual ~Layout() = default;

  virtual Path path() const = 0;
  virtual bool is_gguf() const { return false; }

  virtual Outline outline() = 0;
  virtual OpenModel open() = 0;
  virtual std::vector<Path> weight_files() = 0;

  virtual Tokenizer tokenizer() = 0;
  virtual std::optional<ChatTemplate> chat_template(const std::optional<std::string>& replacement) = 0;
  virtual Metadata tokenizer_keys() = 0;
  virtual std::optional<std::string> title() { return std::nullopt; }
  virtual std::optional<std::string> licence() = 0;
};

// Tells the layout from the names of the files and their first bytes.
std::unique_ptr<Layout> find_layout(const HubModel& location);

std::unique_ptr<Layout> gguf_layout(const HubModel& location);
// `weight_bytes` is the size of weights that are still to be downloaded, or 0.
std::unique_ptr<Layout> hugging_face_layout(const Path& folder, uint64_t weight_bytes);

}  // namespace caravan
