/* Copies a block of a matrix into the cache, as dense rows of floats, from any layout and from int8. */

/* The offsets along one side of a block. */
typedef struct {
  const int32_t *offsets;
  ptrdiff_t count;
} Side;

INLINE bool are_consecutive(const int32_t *offsets, ptrdiff_t count) {
  int32_t differences = 0;
  for (ptrdiff_t at = 1; at < count; at++) differences |= offsets[at] - offsets[at - 1] - 1;
  return !differences;
}

INLINE vector load_items(const bool is_int8, const void *from, ptrdiff_t offset, const ptrdiff_t count) {
  if (!is_int8) return load_some((const float *)from + offset, count);
  if (count == LANES) return load_int8((const int8_t *)from + offset);
  int8_t padded[LANES] = {0};
  memcpy(padded, (const int8_t *)from + offset, (size_t)count);
  return load_int8(padded);
}

/* `rows` are consecutive in memory, so each column is one load. */
INLINE void pack_square(const bool is_int8, float *to, ptrdiff_t stride, const void *from, const Side rows, const Side columns) {
  vector square[LANES];
  UNROLL for (int at = 0; at < LANES; at++) {
    square[at] = (vector){0};
    if (at < columns.count) square[at] = load_items(is_int8, from, (ptrdiff_t)*rows.offsets + columns.offsets[at], rows.count);
  }
  transpose(square);
  UNROLL for (int at = 0; at < LANES; at++) store(to + at * stride, square[at]);
}

INLINE void pack_rows(const bool is_int8, float *to, ptrdiff_t stride, const void *from, Side rows, ptrdiff_t first, ptrdiff_t count) {
  for (ptrdiff_t r = 0; r < rows.count; r++, to += stride) {
    ptrdiff_t c = 0;
    for (; c + LANES <= count; c += LANES) store(to + c, load_items(is_int8, from, rows.offsets[r] + first + c, LANES));
    if (c < count) store(to + c, load_items(is_int8, from, rows.offsets[r] + first + c, count - c));
  }
}

INLINE void pack_block(const bool is_int8, float *to, ptrdiff_t stride, const void *from, Side rows, Side columns) {
  /* As many whole vectors of columns as lie side by side are copied row by row. */
  for (ptrdiff_t run; columns.count; to += run, columns = (Side){columns.offsets + run, columns.count - run}) {
    run = are_consecutive(columns.offsets, columns.count) ? columns.count : 0;
    while (run + LANES <= columns.count && are_consecutive(columns.offsets, run + LANES)) run += LANES;
    if (!run) break;
    pack_rows(is_int8, to, stride, from, rows, *columns.offsets, run);
  }
  for (ptrdiff_t r = 0; columns.count && r < rows.count; r += LANES) {
    const Side down = {rows.offsets + r, smaller(LANES, rows.count - r)};
    const bool is_turned = are_consecutive(down.offsets, down.count);
    for (ptrdiff_t c = 0; c < columns.count; c += LANES) {
      const Side across = {columns.offsets + c, smaller(LANES, columns.count - c)};
      float *corner = to + r * stride + c;
      if (is_turned && down.count == LANES && across.count == LANES) {
        pack_square(is_int8, corner, stride, from, (Side){down.offsets, LANES}, (Side){across.offsets, LANES});
      } else if (is_turned) {
        pack_square(is_int8, corner, stride, from, down, across);
      } else {
        for (ptrdiff_t at = 0; at < down.count; at++) {
          store(corner + at * stride, (vector){0});
          for (ptrdiff_t lane = 0; lane < across.count; lane++) {
            const ptrdiff_t offset = (ptrdiff_t)down.offsets[at] + across.offsets[lane];
            corner[at * stride + lane] = is_int8 ? ((const int8_t *)from)[offset] : ((const float *)from)[offset];
          }
        }
      }
    }
  }
}

/* `to` needs room for both sides rounded up to whole vectors. The columns are padded with zeros. */
static void pack(float *to, ptrdiff_t stride, const void *from, ptrdiff_t item_size, Side rows, Side columns) {
  if (item_size == 1) {
    pack_block(true, to, stride, from, rows, columns);
  } else {
    pack_block(false, to, stride, from, rows, columns);
  }
}
