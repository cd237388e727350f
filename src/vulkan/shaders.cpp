#include "vulkan/shaders.h"

namespace caravan::vulkan {
namespace {

constexpr uint32_t kAdd[] = {
#include <add.inc>
};
constexpr uint32_t kAttend[] = {
#include <attend.inc>
};
constexpr uint32_t kBlend[] = {
#include <blend.inc>
};
constexpr uint32_t kDeltaConvolve[] = {
#include <delta_convolve.inc>
};
constexpr uint32_t kDeltaFactors[] = {
#include <delta_factors.inc>
};
constexpr uint32_t kDeltaFinish[] = {
#include <delta_finish.inc>
};
constexpr uint32_t kDeltaStates[] = {
#include <delta_states.inc>
};
constexpr uint32_t kDeltaStore[] = {
#include <delta_store.inc>
};
constexpr uint32_t kEmbed[] = {
#include <embed.inc>
};
constexpr uint32_t kEncode[] = {
#include <encode.inc>
};
constexpr uint32_t kGate[] = {
#include <gate.inc>
};
constexpr uint32_t kKeepRows[] = {
#include <keep_rows.inc>
};
constexpr uint32_t kMergeSpans[] = {
#include <merge_spans.inc>
};
constexpr uint32_t kNormalize[] = {
#include <normalize.inc>
};
constexpr uint32_t kProductRows[] = {
#include <product_rows.inc>
};
constexpr uint32_t kProductRowsDot[] = {
#include <product_rows_dot.inc>
};
constexpr uint32_t kProductTiles[] = {
#include <product_tiles.inc>
};
constexpr uint32_t kProductTilesDot[] = {
#include <product_tiles_dot.inc>
};
constexpr uint32_t kRotate[] = {
#include <rotate.inc>
};
constexpr uint32_t kRoute[] = {
#include <route.inc>
};
constexpr uint32_t kScale[] = {
#include <scale.inc>
};
constexpr uint32_t kStore[] = {
#include <store.inc>
};
constexpr uint32_t kSweep[] = {
#include <sweep.inc>
};
constexpr uint32_t kTeams[] = {
#include <teams.inc>
};
constexpr uint32_t kWeigh[] = {
#include <weigh.inc>
};

constexpr std::span<const uint32_t> kCode[] = {
    kAdd,         kAttend,     kBlend,       kDeltaConvolve,  kDeltaFactors, kDeltaFinish,
    kDeltaStates, kDeltaStore, kEmbed,       kEncode,         kGate,         kKeepRows,
    kMergeSpans,  kNormalize,  kProductRows, kProductRowsDot, kProductTiles, kProductTilesDot,
    kRotate,      kRoute,      kScale,       kStore,          kSweep,        kTeams,
    kWeigh};

}  // namespace

std::span<const std::span<const uint32_t>> shader_code() { return kCode; }

}  // namespace caravan::vulkan
