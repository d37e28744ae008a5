/* Functions without branches or calls, so that loops over them vectorise. Each is good to a few ulps. */

#define LN2_HIGH 0.693359375f /* so short that a whole multiple of it is exact */
#define LN2_LOW -2.12194440e-4f

INLINE float from_bits(int32_t bits) {
  float value;
  memcpy(&value, &bits, sizeof value);
  return value;
}

INLINE int32_t to_bits(float value) {
  int32_t bits;
  memcpy(&bits, &value, sizeof bits);
  return bits;
}

INLINE float clamped(float x, float low, float high) { return x < low ? low : x > high ? high : x; }

INLINE float two_to_the(int32_t power) { return from_bits((int32_t)((uint32_t)(power + 127) << 23)); }

/* Splits x into power * ln 2 + r, and returns exp(r) - 1 by Taylor's series. */
INLINE float reduced_exponential(float x, int32_t *power) {
  const float rounder = 0x1.8p23f;
  float shifted = x * 1.44269504f + rounder, whole = shifted - rounder;
  float r = x - whole * LN2_HIGH - whole * LN2_LOW;
  *power = to_bits(shifted) - to_bits(rounder);
  float tail = 1 / 120.f + r * (1 / 720.f + r * (1 / 5040.f));
  return r + r * r * (1 / 2.f + r * (1 / 6.f + r * (1 / 24.f + r * tail)));
}

INLINE float exponential(float x) {
  int32_t power;
  float fraction = reduced_exponential(clamped(x, -104, 89), &power);
  return (1 + fraction) * two_to_the(power >> 1) * two_to_the(power - (power >> 1)); /* 2^128 is no float */
}

INLINE float exponential_minus_one(float x) {
  int32_t power;
  float fraction = reduced_exponential(clamped(x, -20, 89), &power), half_scale = two_to_the(power - 1);
  return 2 * (fraction * half_scale + (half_scale - 0.5f));
}

INLINE float hyperbolic_tangent(float x) {
  float grown = exponential_minus_one(2 * clamped(fabsf(x), 0, 10));
  return copysignf(grown / (grown + 2), x);
}

/* With x = 2^power * m and m near 1, ln m = 2 atanh((m - 1) / (m + 1)). */
INLINE float logarithm(float x) {
  int32_t power = (to_bits(x) - to_bits(0.70710678f)) >> 23;
  float m = from_bits((int32_t)((uint32_t)to_bits(x) - ((uint32_t)power << 23)));
  float s = (m - 1) / (m + 1), square = s * s;
  float series = 2 * s + s * square * (2 / 3.f + square * (2 / 5.f + square * (2 / 7.f + square * (2 / 9.f))));
  float result = power * LN2_HIGH + (series + power * LN2_LOW);
  result = x < INFINITY ? result : x;
  result = x == 0 ? -INFINITY : result;
  return x < 0 ? NAN : result;
}

/* The second term gives back what was lost in rounding 1 + x. */
INLINE float logarithm_of_one_plus(float x) {
  float sum = 1 + x, correction = (x - (sum - 1)) / sum;
  return logarithm(sum) + (((sum > 0) & (sum < INFINITY)) ? correction : 0);
}

/* The Chebyshev fit that kernels/arithmetic.py uses too. */
INLINE float complementary_error(float x) {
  const float t = 1 / (1 + 0.5f * fabsf(x));
  const float high = -0.18628806f + t * (0.27886807f + t * (-1.13520398f + t * (1.48851587f + t * (-0.82215223f + t * 0.17087277f))));
  const float fit = -1.26551223f + t * (1.00002368f + t * (0.37409196f + t * (0.09678418f + t * high)));
  const float tail = t * exponential(fit - x * x);
  return x < 0 ? 2 - tail : tail;
}
