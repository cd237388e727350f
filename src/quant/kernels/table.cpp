// Built once for each instruction set, as the table that CARAVAN_KERNELS names. quant/decode.cpp shows the layouts.

#include "quant/coders.h"
#include "quant/kernels/fits.h"

namespace caravan::quant {
namespace {

// Each type below encodes one block in each lane: x[i] holds value i of them all, and importance[i] its importance.

struct Q8 {
  static constexpr int kValues = 32;
  static constexpr int kBytes = 34;

  // No search: the rounding of activations already outweighs this type's.
  static void encode(const Floats* x, const Floats* /*importance*/, BlockWriter<kBytes> out) {
    Floats largest{};
    for (int i = 0; i < kValues; ++i) largest = most(largest, magnitude(x[i]));
    const Floats scale = as_stored(largest / 127);
    const Floats inverse = inverse_of(scale);
    out.half(scale);
    out.bytes<kValues>([&](int i) { return to_words(nearest(clamped(x[i] * inverse, -127, 127))); });
  }
};

// Q4_0, Q5_0 and Q5_1.
template <int kBits, bool kHasBase>
struct Simple {
  static constexpr int kValues = 32;
  static constexpr int kBytes = (kHasBase ? 4 : 2) + 4 * kBits;
  static constexpr int kLow = kHasBase ? 0 : -(1 << (kBits - 1));

  static void encode(const Floats* x, const Floats* importance, BlockWriter<kBytes> out) {
    Group<kValues, kLow, kLow + (1 << kBits) - 1, kHasBase> group;
    group.take(x, importance);
    const Grid ideal = group.search();
    const Grid grid{as_stored(ideal.scale), as_stored(ideal.base)};
    Words quants[kValues];
    group.quantize(grid, quants);

    out.half(grid.scale);
    if constexpr (kHasBase) out.half(grid.base);
    if constexpr (kBits == 5) {
      Words fifth_bits{};
      for (int i = 0; i < kValues; ++i) fifth_bits |= quants[i] >> 4 << i;
      out.word(fifth_bits);
    }
    out.template bytes<16>([&](int i) { return (quants[i] & 15) | quants[i + 16] << 4; });
  }
};

// The unit of which `largest` is `multiple` times. Small halves are coarse, so it errs outwards by half their spacing.
Floats unit_for(Floats largest, float multiple) {
  const Floats unit = largest / multiple;
  return as_stored(unit + (unit > 0 ? every(0x1p-25F) : unit < 0 ? every(-0x1p-25F) : Floats{}));
}

// Q4_K and Q5_K: eight groups, whose scales and negated bases are 6-bit multiples of two units.
template <int kBits>
struct WithMinimums {
  static constexpr int kValues = 256;
  static constexpr int kBytes = 16 + 32 * kBits;
  static constexpr int kHigh = (1 << kBits) - 1;
  static constexpr float kEitherSide[] = {-0.5F, 0.5F};

  static void encode(const Floats* x, const Floats* importance, BlockWriter<kBytes> out) {
    Group<32, 0, kHigh, true> groups[8];
    Grid ideal[8];
    Grid largest;
    for (ptrdiff_t g = 0; g < 8; ++g) {
      groups[g].take(x + 32 * g, importance + 32 * g);
      ideal[g] = groups[g].search(false);
      largest = {most(largest.scale, ideal[g].scale), most(largest.base, -ideal[g].base)};
    }
    const Floats scale_unit = unit_for(largest.scale, 63);
    const Floats minimum_unit = unit_for(largest.base, 63);

    Words scales[8];
    Words minimums[8];
    Words quants[kValues];
    for (ptrdiff_t g = 0; g < 8; ++g) {
      // Rounding the scale turns the grid about its middle, so each scale has minimums of its own to try.
      const Floats middle = ideal[g].base + ideal[g].scale * (kHigh / 2.0F);
      Best best;
      scales[g] = minimums[g] = Words{};
      for (const float up : kEitherSide) {
        const Floats scale = nearest(clamped(ratio(ideal[g].scale, scale_unit) + up, 0, 63));
        const Floats exact = ratio(scale * scale_unit * (kHigh / 2.0F) - middle, minimum_unit);
        for (const float down : kEitherSide) {
          const Floats minimum = nearest(clamped(exact + down, 0, 63));
          const Grid grid{scale * scale_unit, -(minimum * minimum_unit)};
          const Ints is_better = best.offer(grid, groups[g].error(grid));
          scales[g] = is_better ? to_words(scale) : scales[g];
          minimums[g] = is_better ? to_words(minimum) : minimums[g];
        }
      }
      groups[g].quantize(best.grid, quants + 32 * g);
    }

    out.half(scale_unit);
    out.half(minimum_unit);
    out.template bytes<4>([&](int g) { return scales[g] | scales[g + 4] >> 4 << 6; });
    out.template bytes<4>([&](int g) { return minimums[g] | minimums[g + 4] >> 4 << 6; });
    out.template bytes<4>([&](int g) { return (scales[g + 4] & 15) | minimums[g + 4] << 4; });
    if constexpr (kBits == 5) {
      out.template bytes<32>([&](int i) {
        Words fifth_bits{};
        for (int g = 0; g < 8; ++g) fifth_bits |= quants[32 * g + i] >> 4 << g;
        return fifth_bits;
      });
    }
    for (const Words* pair = quants; pair < quants + kValues; pair += 64) {
      out.template bytes<32>([&](int i) { return (pair[i] & 15) | pair[i + 32] << 4; });
    }
  }
};

// Sixteen groups, whose scales are signed 8-bit multiples of one unit.
struct Q6 {
  static constexpr int kValues = 256;
  static constexpr int kBytes = 210;

  static void encode(const Floats* x, const Floats* importance, BlockWriter<kBytes> out) {
    Group<16, -32, 31, false> groups[16];
    Floats extreme{};
    for (ptrdiff_t g = 0; g < 16; ++g) {
      groups[g].take(x + 16 * g, importance + 16 * g);
      extreme = magnitude(groups[g].extreme()) > magnitude(extreme) ? groups[g].extreme() : extreme;
    }
    // Stopping short of 128 leaves the widest group larger scales to try.
    const Floats unit = unit_for(extreme, 32 * 121);

    Words scales[16];
    Words quants[kValues];
    for (ptrdiff_t g = 0; g < 16; ++g) {
      // These multiples are so close that trying each as it will be stored beats fitting a scale and rounding it.
      const Floats tightest = ratio(groups[g].extreme(), unit * -32);
      const Floats outwards = tightest < 0 ? every(-1) : every(1);
      Best best;
      scales[g] = Words{};
      for (int step = -1; step < 7; ++step) {
        const Floats scale = nearest(clamped(tightest + outwards * static_cast<float>(step), -128, 127));
        const Grid grid{scale * unit};
        scales[g] = best.offer(grid, groups[g].error(grid)) ? to_words(scale) : scales[g];
      }
      groups[g].quantize(best.grid, quants + 16 * g);
    }

    for (const Words* half = quants; half < quants + kValues; half += 128) {
      out.bytes<64>([&](int i) { return (half[i] & 15) | half[i + 64] << 4; });
    }
    for (const Words* half = quants; half < quants + kValues; half += 128) {
      out.bytes<32>([&](int i) {
        return half[i] >> 4 | half[i + 32] >> 4 << 2 | half[i + 64] >> 4 << 4 | half[i + 96] >> 4 << 6;
      });
    }
    out.bytes<16>([&](int g) { return scales[g]; });
    out.half(unit);
  }
};

template <class Type>
[[gnu::flatten, gnu::noinline]] void encode_lanes(const float* values, const float* importance, std::byte* blocks) {
  Floats x[Type::kValues];
  Floats weights[Type::kValues];
  transpose<Type::kValues>(values, x);
  if (importance != nullptr) {
    transpose<Type::kValues>(importance, weights);
  } else {
    for (Floats& weight : weights) weight = every(1);
  }
  Type::encode(x, weights, BlockWriter<Type::kBytes>(blocks));
}

template <class Type>
void encode_blocks(const float* values, const float* importance, size_t count, std::byte* blocks) {
  constexpr size_t kValues = size_t{kLanes} * Type::kValues;
  constexpr size_t kBytes = size_t{kLanes} * Type::kBytes;
  size_t done = 0;
  for (; done + kValues <= count; done += kValues, blocks += kBytes) {
    encode_lanes<Type>(values + done, importance == nullptr ? nullptr : importance + done, blocks);
  }
  if (done == count) return;
  float last_values[kValues];
  float last_importance[kValues];
  std::byte last_blocks[kBytes];
  for (size_t i = 0; i < kValues; ++i) {
    last_values[i] = done + i < count ? values[done + i] : 0;
    last_importance[i] = done + i < count && importance != nullptr ? importance[done + i] : 1;
  }
  encode_lanes<Type>(last_values, last_importance, last_blocks);
  __builtin_memcpy(blocks, last_blocks, (count - done) / Type::kValues * Type::kBytes);
}

// Makes `count` values of one type from those of another, a vector at a time.
template <class From, class To, class Convert>
void convert_each(const void* from, size_t count, void* to, const Convert& convert) {
  constexpr size_t kFromBytes = sizeof(From) / kLanes;
  constexpr size_t kToBytes = sizeof(To) / kLanes;
  const auto convert_some = [&](size_t first, size_t lanes) __attribute__((always_inline)) {
    From source{};
    __builtin_memcpy(&source, static_cast<const std::byte*>(from) + first * kFromBytes, lanes * kFromBytes);
    const To target = convert(source);
    __builtin_memcpy(static_cast<std::byte*>(to) + first * kToBytes, &target, lanes * kToBytes);
  };
  size_t done = 0;
  for (; done + kLanes <= count; done += kLanes) convert_some(done, kLanes);
  if (done < count) convert_some(done, count % kLanes);
}

template <Words (*kNarrow)(Floats)>
void encode_halves(const float* values, const float* /*importance*/, size_t count, std::byte* halves) {
  convert_each<Floats, Halves>(values, count, halves,
                               [](Floats wide) { return __builtin_convertvector(kNarrow(wide), Halves); });
}

template <Floats (*kWiden)(Words)>
void decode_halves(const std::byte* halves, size_t count, float* values) {
  convert_each<Halves, Floats>(halves, count, values,
                               [](Halves narrow) { return kWiden(__builtin_convertvector(narrow, Words)); });
}

Floats widen_bf16(Words halves) { return from_bits(halves << 16); }

bool all_below(const float* values, size_t count, float limit) {
  Ints are_below = ~Ints{};
  size_t done = 0;
  for (Floats some; done + kLanes <= count; done += kLanes) {
    __builtin_memcpy(&some, values + done, sizeof some);
    are_below &= magnitude(some) < limit;
  }
  bool all = true;
  for (int lane = 0; lane < kLanes; ++lane) all = all && are_below[lane] != 0;
  for (; done < count; ++done) all = all && __builtin_fabsf(values[done]) < limit;
  return all;
}

}  // namespace

extern const Coders CARAVAN_KERNELS;
constinit const Coders CARAVAN_KERNELS = {
    .all_below = all_below,
    .from_f16 = decode_halves<widen_f16>,
    .from_bf16 = decode_halves<widen_bf16>,
    .to_f16 = encode_halves<narrow_f16>,
    .to_bf16 = encode_halves<narrow_bf16>,
    .to_q8_0 = encode_blocks<Q8>,
    .to_q4_0 = encode_blocks<Simple<4, false>>,
    .to_q5_0 = encode_blocks<Simple<5, false>>,
    .to_q5_1 = encode_blocks<Simple<5, true>>,
    .to_q4_k = encode_blocks<WithMinimums<4>>,
    .to_q5_k = encode_blocks<WithMinimums<5>>,
    .to_q6_k = encode_blocks<Q6>,
};

}  // namespace caravan::quant
