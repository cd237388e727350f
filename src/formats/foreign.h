#pragma once

#include <optional>

#include "base/file.h"

namespace caravan {

// What people may take for a model that Caravan runs.
enum class Foreign { mlx, numpy, executorch, onnx, adapter, torchscript, exported, keras };

std::optional<Foreign> foreign_by_name(const Path& file);

// Says what `path` is, and the nearest thing that runs.
[[noreturn]] void refuse_foreign(Foreign kind, const Path& path);

}  // namespace caravan
