// What a gate makes of the value that it meets. The numbers are those of Activation, in compute/variants.h.

const uint kSilu = 0, kGelu = 1, kExactGelu = 2, kSigmoid = 3, kClampedSilu = 4;
const float kClampedSlope = 1.702, kClampedLimit = 7;

// The normal distribution's share below x, within 1e-7 (Abramowitz and Stegun, 7.1.26).
float normal_share(float x) {
  const float t = 1 / (1 + 0.3275911 * 0.70710678 * abs(x));
  const float series = 0.254829592 + t * (-0.284496736 + t * (1.421413741 + t * (-1.453152027 + t * 1.061405429)));
  const float tail = 0.5 * t * series * exp(-0.5 * x * x);
  return x < 0 ? tail : 1 - tail;
}

float gated(uint activation, float gate, float value) {
  if (activation == kExactGelu) return gate * normal_share(gate) * value;
  float slope = 1;
  // (1 + tanh(y)) / 2 is the logistic function of 2y.
  if (activation == kGelu) slope = 2 * 0.79788456 * (1 + 0.044715 * gate * gate);
  if (activation == kClampedSilu) {
    // Not min or clamp, which may drop a NaN.
    if (gate > kClampedLimit) gate = kClampedLimit;
    value = 1 + (abs(value) > kClampedLimit ? sign(value) * kClampedLimit : value);
    slope = kClampedSlope;
  }
  return logistic(activation == kSigmoid ? 1 : gate, -slope * gate) * value;
}
