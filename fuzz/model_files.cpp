#include "model/slice_weights.h"
#include "model/to_gguf.h"
#include "runtime/layout.h"
#include "targets.h"
#include "tokenizer_use.h"

namespace caravan::fuzz {
namespace {

// The first and the last row of each matrix, and all of each vector, as a shard's loader reads them.
void read_weights(const ModelSpec& spec, const TensorSource& source) {
  const Slice slice = Slice::whole(spec);
  const CutWeights weights(source, spec, slice);
  for (const TensorSpec& tensor : tensor_specs(spec)) {
    if (!tensor.is_matrix()) {
      require(weights.values(tensor).size() == held_floats(slice, spec, tensor), "a vector has the spec's size");
      continue;
    }
    const MatrixShape shape = held_shape(slice, spec, tensor, weights.type(tensor));
    std::vector<std::byte> row(row_bytes(shape.type, shape.columns));
    const RowReader read = weights.rows(tensor);
    read(0, 0, row);
    read(shape.members - 1, shape.rows - 1, row);
  }
}

}  // namespace

void model_files(std::string_view input) {
  const Folder folder(input);
  std::unique_ptr<Layout> layout;
  if (!succeeds([&] { layout = find_layout({.path = folder.path()}); })) return;
  succeeds([&] {
    gguf_keys(layout->outline().first);
    const auto [spec, source] = layout->open();
    read_weights(spec, *source);
  });
  if (!layout->is_gguf()) return;
  succeeds([&] { layout->chat_template(std::nullopt); });
  succeeds([&] { use_tokenizer(layout->tokenizer(), input.substr(input.size() / 2, 100)); });
}

}  // namespace caravan::fuzz
