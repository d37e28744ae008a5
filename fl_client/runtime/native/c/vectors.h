/* Vectors of LANES floats, in the notation that GCC and Clang share. */

#define INLINE static inline __attribute__((always_inline))
#if defined(__clang__)
#define UNROLL _Pragma("clang loop unroll(full)")
#define NO_LOOP_CARRIED_DEPENDENCE _Pragma("clang loop vectorize(assume_safety)")
#else
#define UNROLL _Pragma("GCC unroll 16")
#define NO_LOOP_CARRIED_DEPENDENCE _Pragma("GCC ivdep")
#endif

#define FLOATS_IN_A_LINE 16

typedef float vector __attribute__((vector_size(4 * LANES)));
typedef float unaligned __attribute__((vector_size(4 * LANES), aligned(4), may_alias));
typedef int32_t mask __attribute__((vector_size(4 * LANES)));

INLINE vector load(const float *from) { return *(const unaligned *)from; }

INLINE void store(float *to, vector value) { *(unaligned *)to = value; }

INLINE mask lane_numbers(void) {
  static const int32_t numbers[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
  mask lanes;
  memcpy(&lanes, numbers, sizeof lanes);
  return lanes;
}

INLINE mask first_lanes(ptrdiff_t count) { return lane_numbers() < (int32_t)count; }

INLINE vector choose(mask which, vector a, vector b) { return (vector)((which & (mask)a) | (~which & (mask)b)); }

/* Picks lanes by number. Those of `b` count on from those of `a`. */
INLINE vector shuffle(vector a, vector b, const mask numbers) {
#if defined(__clang__)
  vector picked;
  UNROLL for (int lane = 0; lane < LANES; lane++) picked[lane] = numbers[lane] < LANES ? a[numbers[lane]] : b[numbers[lane] - LANES];
  return picked;
#else
  return __builtin_shuffle(a, b, numbers);
#endif
}

/* Exchanges lanes that are `distance`, a power of two, apart. */
INLINE vector swap_lanes(vector value, const int distance) { return shuffle(value, value, lane_numbers() ^ distance); }

/* Exchanges the two off-diagonal quarters of the square, then those of each quarter, and so on. */
INLINE void transpose(vector square[LANES]) {
  UNROLL for (int level = 0; level < __builtin_ctz(LANES); level++) {
    const int half = LANES >> (level + 1);
    const mask lower = lane_numbers() + (((lane_numbers() & half) != 0) & (LANES - half));
    UNROLL for (int row = 0; row < LANES; row++) {
      if (row & half) continue;
      const vector a = square[row], b = square[row + half];
      square[row] = shuffle(a, b, lower);
      square[row + half] = shuffle(a, b, lower + half);
    }
  }
}

/* These touch no memory past `count` floats. The other lanes load as zero. */
#if LANES == 16 && defined(TARGET)
INLINE vector load_first(const float *from, ptrdiff_t count) { return _mm512_maskz_loadu_ps((1 << count) - 1, from); }
INLINE void store_first(float *to, vector value, ptrdiff_t count) { _mm512_mask_storeu_ps(to, (1 << count) - 1, value); }
#elif LANES == 8
INLINE vector load_first(const float *from, ptrdiff_t count) {
  return _mm256_maskload_ps(from, (__m256i)first_lanes(count));
}
INLINE void store_first(float *to, vector value, ptrdiff_t count) {
  _mm256_maskstore_ps(to, (__m256i)first_lanes(count), value);
}
#else
INLINE vector load_first(const float *from, ptrdiff_t count) {
  vector items;
  UNROLL for (int lane = 0; lane < LANES; lane++) items[lane] = lane < count ? from[lane] : 0;
  return items;
}
INLINE void store_first(float *to, vector value, ptrdiff_t count) {
  UNROLL for (int lane = 0; lane < LANES - 1; lane++) if (lane < count) to[lane] = value[lane];
}
#endif

INLINE vector load_int8(const int8_t *from) {
#if LANES == 16 && defined(TARGET)
  return _mm512_cvtepi32_ps(_mm512_cvtepi8_epi32(_mm_loadu_si128((const __m128i *)from)));
#elif LANES == 8
  return _mm256_cvtepi32_ps(_mm256_cvtepi8_epi32(_mm_loadl_epi64((const __m128i *)from)));
#else
  vector items;
  UNROLL for (int lane = 0; lane < LANES; lane++) items[lane] = from[lane];
  return items;
#endif
}

INLINE vector load_some(const float *from, const ptrdiff_t count) {
  return count == LANES ? load(from) : load_first(from, count);
}

INLINE void store_some(float *to, vector value, const ptrdiff_t count) {
  if (count == LANES) {
    store(to, value);
  } else {
    store_first(to, value, count);
  }
}
