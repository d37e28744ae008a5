/* Functions without branches or calls, so that loops over them vectorise. Each is good to a few ulps.
 * Polynomials go by pairs of terms, since in Horner's form each operation would wait for the one before. */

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

/* In this form each line is one instruction, and NaN passes. */
INLINE float clamped(float x, float low, float high) {
  x = low > x ? low : x;
  return high < x ? high : x;
}

/* Splits x into power * ln 2 + r, and returns exp(r) - 1 by Taylor's series. It gives half of 2^power, since 2^128
 * is no float. At the lowest x that half is 0, which is also what a denormal result would count as. */
INLINE float reduced_exponential(float x, float *half_scale) {
  x = clamped(x, lowest_exponent, highest_exponent);
  const float rounder = 0x1.8p23f + 126; /* leaves the biased exponent in the lowest bits */
  const float shifted = x * 1.44269504f + rounder, whole = shifted - rounder;
  const float r = x - whole * LN2_HIGH - whole * LN2_LOW;
  *half_scale = from_bits((int32_t)((uint32_t)to_bits(shifted) << 23));
  const float square = r * r, tail = (1 / 24.f + r * (1 / 120.f)) + square * (1 / 720.f + r * (1 / 5040.f));
  return r + square * ((1 / 2.f + r * (1 / 6.f)) + square * tail);
}

INLINE float exponential(float x) {
  float half_scale, fraction = reduced_exponential(x, &half_scale);
  return (2 + 2 * fraction) * half_scale;
}

INLINE float exponential_minus_one(float x) {
  float half_scale, fraction = reduced_exponential(x, &half_scale);
  return 2 * (fraction * half_scale + (half_scale - 0.5f));
}

INLINE float hyperbolic_tangent(float x) {
  const float shrunk = exponential_minus_one(-2 * fabsf(x));
  return copysignf(shrunk / (shrunk + 2), x);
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
  const float square = t * t, fourth = square * square;
  const float low = (-1.26551223f + t * 1.00002368f) + square * (0.37409196f + t * 0.09678418f);
  const float middle = (-0.18628806f + t * 0.27886807f) + square * (-1.13520398f + t * 1.48851587f);
  const float fit = low + fourth * (middle + fourth * (-0.82215223f + t * 0.17087277f));
  const float tail = t * exponential(fit - x * x);
  return x < 0 ? 2 - tail : tail;
}
