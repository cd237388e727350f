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
// `weights` is the file of weights or their index, if it is here. `pending_bytes` is 0 unless they are to be
// downloaded.
std::unique_ptr<Layout> hugging_face_layout(const Path& folder, std::optional<Path> weights, uint64_t pending_bytes);
// `checkpoint` is a file to read in place of the folder's consolidated.NN.pth.
std::unique_ptr<Layout> meta_layout(const Path& folder, std::optional<Path> checkpoint, bool is_pending);
std::unique_ptr<Layout> llama2c_layout(const Path& file);

}  // namespace caravan
