// Four signed bytes in a word, the first at its low end.

vec4 bytes_to_floats(uint word) { return vec4(ivec4(uvec4(word) << uvec4(24, 16, 8, 0)) >> 24); }

uint floats_to_bytes(vec4 whole) {
  const uvec4 bytes = (uvec4(ivec4(whole)) & 255) << uvec4(0, 8, 16, 24);
  return bytes.x | bytes.y | bytes.z | bytes.w;
}

vec4 quantized(vec4 values, float scale) { return scale > 0 ? clamp(roundEven(values / scale), -127, 127) : vec4(0); }

// As its bits, which order as the floats do and put NaN on top. A maximum of floats may drop it.
uint largest_magnitude(vec4 values) {
  const uvec4 bits = floatBitsToUint(values) & 0x7FFFFFFFu;
  return max(max(bits.x, bits.y), max(bits.z, bits.w));
}
