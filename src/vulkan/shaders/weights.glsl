// Decodes packed weights; packing.h has the layout. The shader declares `panel_quads`, `groups` and `codebook`.

layout(constant_id = 0) const uint kType = 0;
layout(constant_id = 1) const uint kWide = 0;
layout(constant_id = 2) const uint kNarrow = 0;
layout(constant_id = 3) const uint kScaleBytes = 0;

// GGUF's type numbers.
const uint kF32 = 0, kF16 = 1, kQ4_0 = 2, kQ4_1 = 3, kQ5_0 = 6, kQ5_1 = 7, kQ8_0 = 8, kQ2_K = 10, kQ3_K = 11;
const uint kQ4_K = 12, kQ5_K = 13, kQ6_K = 14, kIq4Nl = 20, kIq4Xs = 23, kBf16 = 30, kMxfp4 = 39;

const uint kPanelRows = 16;
const bool kFloats = kScaleBytes == 0;
const bool kScalesHalves = kType == kQ2_K || kType == kQ3_K || kType == kQ6_K;
const bool kHasOffsets = kType == kQ4_1 || kType == kQ5_1 || kType == kQ2_K || kType == kQ4_K || kType == kQ5_K;

READS(0, uvec4, weight_quads);
READS(1, uint, weight_words);

// 8 floats, or 32 signed bytes. Of weights, `terms` are the two halves' scales and then their offsets.
struct Group {
  uvec4 low;
  uvec4 high;
  vec4 terms;
};

uvec4 one_bit(uint word) { return uvec4(word) >> uvec4(0, 1, 2, 3) & 0x01010101u; }
uvec4 two_bits(uint word) { return uvec4(word) >> uvec4(0, 2, 4, 6) & 0x03030303u; }

// Subtracts from each byte, with no borrow between them.
uvec4 less(uvec4 bytes, uint amount) { return (bytes | 0x80808080u) - amount * 0x01010101u ^ 0x80808080u; }

uvec4 looked_up(uvec4 codes) {
  uvec4 bytes = uvec4(0);
  UNROLL for (uint shift = 0; shift < 32; shift += 8) {
    const uvec4 code = codes >> shift;
    const bvec4 odd = notEqual(code & 4, uvec4(0));
    const uvec4 word = mix(mix(codebook.xxxx, codebook.yyyy, odd), mix(codebook.zzzz, codebook.wwww, odd),
                           notEqual(code & 8, uvec4(0)));
    bytes |= (word >> (code & 3) * 8 & 255) << shift;
  }
  return bytes;
}

uvec4 widened(uvec2 pairs) {
  if (kType == kBf16) return uvec4(pairs.x << 16, pairs.x & 0xFFFF0000u, pairs.y << 16, pairs.y & 0xFFFF0000u);
  return floatBitsToUint(vec4(unpackHalf2x16(pairs.x), unpackHalf2x16(pairs.y)));
}

// `own` has the group's scale bytes at its low end, and `block` the halves that eight groups share.
vec4 terms_of(uint own, vec2 block) {
  precise vec4 terms = vec4(0);
  if (kType == kQ2_K) {
    terms = vec4(uvec4(own) >> uvec4(0, 8, 4, 12) & 15) * vec4(block.xx, -block.yy);
  } else if (kType == kQ4_K || kType == kQ5_K) {
    terms = vec4(uvec4(own) >> uvec4(0, 0, 8, 8) & 255) * vec4(block.xx, -block.yy);
  } else if (kScalesHalves) {
    terms.xy = vec2(bitfieldExtract(int(own), 0, 8), bitfieldExtract(int(own), 8, 8)) * block.x;
  } else if (kType == kIq4Xs) {
    terms.xy = vec2(float(bitfieldExtract(int(own), 0, 8)) * block.x);
  } else if (kType == kMxfp4) {
    const uint exponent = own & 255;
    terms.xy = vec2(uintBitsToFloat(exponent < 2 ? 0x00200000u << exponent : exponent - 1 << 23));
  } else {
    terms = unpackHalf2x16(kHasOffsets ? own : own & 0xFFFF).xxyy;
  }
  return terms;
}

// `panel` counts from the start of what is bound, and `lane` is the row within it.
Group weights_at(uint panel, uint lane, uint group) {
  const uint start = panel * panel_quads;
  const uint wide = start + group * kWide * kPanelRows + lane;
  const uvec4 first = kWide > 0 ? weight_quads[wide] : uvec4(0);
  Group result = Group(first, kWide > 1 ? weight_quads[wide + kPanelRows] : uvec4(0), vec4(0));
  if (kFloats) return kType == kF32 ? result : Group(widened(first.xy), widened(first.zw), vec4(0));

  const uint narrows = (start + groups * kWide * kPanelRows) * 4;
  const uint narrow = narrows + group * kNarrow * kPanelRows + lane;
  if (kWide == 1) {
    result.low = first & 0x0F0F0F0Fu;
    result.high = first >> 4 & 0x0F0F0F0Fu;
  }
  if (kNarrow >= 2) {
    result.low |= two_bits(weight_words[narrow]) << 4 * kWide;
    result.high |= two_bits(weight_words[narrow + kPanelRows]) << 4 * kWide;
  }
  if (kNarrow % 2 == 1) {
    const uint tops = weight_words[narrow + (kNarrow - 1) * kPanelRows];
    result.low |= one_bit(tops) << 4 * kWide + kNarrow - 1;
    result.high |= one_bit(tops >> 4) << 4 * kWide + kNarrow - 1;
  }
  const uint centre = kType == kQ3_K ? 4 : kType == kQ4_0 ? 8 : kType == kQ5_0 ? 16 : kType == kQ6_K ? 32 : 0;
  if (centre != 0) {
    result.low = less(result.low, centre);
    result.high = less(result.high, centre);
  }
  if (kType == kIq4Nl || kType == kIq4Xs || kType == kMxfp4) {
    result.low = looked_up(result.low);
    result.high = looked_up(result.high);
  }

  const uint scales = narrows + groups * kNarrow * kPanelRows;
  const uint scale_byte = (group * kPanelRows + lane) * kScaleBytes;
  vec2 block = vec2(0);
  if (kScalesHalves || kType == kQ4_K || kType == kQ5_K || kType == kIq4Xs) {
    block = unpackHalf2x16(weight_words[scales + groups * kScaleBytes * 4 + group / 8 * kPanelRows + lane]);
  }
  result.terms = terms_of(weight_words[scales + scale_byte / 4] >> scale_byte % 4 * 8, block);
  return result;
}
