#pragma once

#include <map>
#include <memory>
#include <string>

#include "formats/tensor_source.h"

namespace caravan {

// Shows only the tensors that `stored_names` lists, each under its key there. All must be in `source`.
std::unique_ptr<TensorSource> renamed(std::unique_ptr<TensorSource> source,
                                      std::map<std::string, std::string> stored_names);

// A decoder that was saved without its output matrix, as embedding models are, lacks "model." before its names.
std::unique_ptr<TensorSource> with_decoder_prefix(std::unique_ptr<TensorSource> source);

}  // namespace caravan
