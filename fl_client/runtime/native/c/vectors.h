/* Vectors of LANES floats, in the notation that GCC and Clang share. */

#define INLINE static inline __attribute__((always_inline))
#if defined(__clang__)
#define UNROLL _Pragma("clang loop unroll(full)")
#define NO_LOOP_CARRIED_DEPENDENCE _Pragma("clang loop vectorize(assume_safety)")
#else
#define UNROLL _Pragma("GCC unroll 16")
#define NO_LOOP_CARRIED_DEPENDENCE _Pragma("GCC ivdep")
#endif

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

/* Exchanges lanes that are `distance`, a power of two, apart. */
INLINE vector swap_lanes(vector value, const int distance) {
#if defined(__clang__)
  vector swapped;
  UNROLL for (int lane = 0; lane < LANES; lane++) swapped[lane] = value[lane ^ distance];
  return swapped;
#else
  return __builtin_shuffle(value, lane_numbers() ^ distance);
#endif
}

/* These touch no memory past `count` floats. The other lanes load as zero. */
#if LANES == 16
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
  return (vector){from[0], count > 1 ? from[1] : 0, count > 2 ? from[2] : 0, count > 3 ? from[3] : 0};
}
INLINE void store_first(float *to, vector value, ptrdiff_t count) {
  UNROLL for (int lane = 0; lane < LANES - 1; lane++) if (lane < count) to[lane] = value[lane];
}
#endif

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
