/* The inner loop of CONTRACT: a tile of sums that stays in registers while it goes along the depth.
 *
 * Three quarters of the registers hold sums: 4 by 24 floats with AVX2, 6 by 64 with AVX-512, 6 by 16 on Arm.
 */

#define TILE_ROWS 6
#define TILE_VECTORS (VECTOR_REGISTERS == 32 ? 4 : 3)
#define ROWS_OF_TILE(vectors) (VECTOR_REGISTERS == 16 && (vectors) == 3 ? 4 : TILE_ROWS)
#define PANEL_WIDTH (TILE_VECTORS * LANES)

/* Some rows of x, times a panel of y that is at most PANEL_WIDTH wide. */
typedef struct {
  const float *x, *y;
  float *out;
  const int32_t *x_rows, *x_depth, *y_depth, *out_rows;
  ptrdiff_t rows, depth, width;
  int variant;
  bool x_is_dense, y_is_packed;
  uintptr_t next_panel; /* fetched bit by bit, so that it is in the cache when its turn comes */
  Side next_lines;
} Panel;

enum { BOTH_DENSE, Y_DENSE, BY_TABLES };

INLINE void add_products(vector sums[][TILE_VECTORS], const Panel *panel, const float *const *x, ptrdiff_t d,
                         const int rows, const int vectors, const int reading) {
  const float *y = panel->y + (reading == BY_TABLES ? panel->y_depth[d] : d * vectors * LANES);
  const ptrdiff_t offset = reading == BOTH_DENSE ? d : panel->x_depth[d];
  /* A short tile is bound by its loads already, so fetching ahead would only slow it. */
  const bool fetches_ahead = reading == BY_TABLES && rows == ROWS_OF_TILE(vectors);
  UNROLL for (int w = 0; w < vectors * LANES; w += FLOATS_IN_A_LINE) {
    if (fetches_ahead) __builtin_prefetch((const void *)((uintptr_t)(y + w) + 2 * PANEL_WIDTH * sizeof *y));
  }
  UNROLL for (int r = 0; r < rows; r++) {
    const float item = x[r][offset];
    UNROLL for (int v = 0; v < vectors; v++) sums[r][v] += item * load(y + v * LANES);
  }
}

/* One line at a time: a burst would fill the queue of misses, and stall the loads of this tile. */
INLINE void fetch_a_line(const Panel *panel, Side *lines) {
  if (lines->count > 0) __builtin_prefetch((const void *)(panel->next_panel + (uintptr_t)lines->offsets[--lines->count]), 0, 2);
}

INLINE void multiply_tile(const Panel *panel, ptrdiff_t first, Side lines, const int rows, const int vectors, const int reading) {
  vector sums[TILE_ROWS][TILE_VECTORS];
  const float *x[TILE_ROWS];
  UNROLL for (int r = 0; r < rows; r++) {
    x[r] = panel->x + panel->x_rows[first + r] + (reading == BOTH_DENSE ? *panel->x_depth : 0);
    UNROLL for (int v = 0; v < vectors; v++) sums[r][v] = (vector){0};
    UNROLL for (int w = 0; w < vectors * LANES; w += FLOATS_IN_A_LINE) __builtin_prefetch(panel->out + panel->out_rows[first + r] + w, 1);
  }
  ptrdiff_t d = 0;
#if defined(__aarch64__)
  /* Arm multiplies by one lane of a register, so one load of x serves four steps. That takes 24 + 6 + 1 registers. */
  for (; reading == BOTH_DENSE && d + LANES <= panel->depth; d += LANES) {
    vector xs[TILE_ROWS];
    fetch_a_line(panel, &lines);
    UNROLL for (int r = 0; r < rows; r++) xs[r] = load(x[r] + d);
    UNROLL for (int lane = 0; lane < LANES; lane++) UNROLL for (int v = 0; v < vectors; v++) {
      const vector y = load(panel->y + ((d + lane) * vectors + v) * LANES);
      UNROLL for (int r = 0; r < rows; r++) sums[r][v] += y * xs[r][lane];
    }
  }
#endif
  const ptrdiff_t depth = panel->depth;
  if (reading == BY_TABLES) {
    for (; d < depth; d++) add_products(sums, panel, x, d, rows, vectors, reading);
  } else {
    for (; d + 4 <= depth; d += 4) {
      fetch_a_line(panel, &lines);
      UNROLL for (int step = 0; step < 4; step++) add_products(sums, panel, x, d + step, rows, vectors, reading);
    }
    for (; d < depth; d++) add_products(sums, panel, x, d, rows, vectors, reading);
  }
  const int variant = panel->variant;
  const float sign = variant == SUBTRACT ? -1 : 1;
  const ptrdiff_t rest = panel->width - (vectors - 1) * LANES;
  UNROLL for (int r = 0; r < rows; r++) {
    float *out = panel->out + panel->out_rows[first + r];
    UNROLL for (int v = 0; v < vectors; v++, out += LANES) {
      const ptrdiff_t count = v < vectors - 1 ? LANES : rest;
      store_some(out, variant == ASSIGN ? sums[r][v] : load_some(out, count) + sign * sums[r][v], count);
    }
  }
}

INLINE void multiply_tiles(const Panel *panel, const int vectors) {
  const int height = ROWS_OF_TILE(vectors);
  const Side lines = panel->next_lines;
  const ptrdiff_t lines_for_a_tile = parts_in(lines.count, larger(panel->rows / height, 1));
  ptrdiff_t r = 0;
  for (ptrdiff_t line = 0; r + height <= panel->rows; r += height) {
    const Side own = {lines.offsets + line, smaller(lines_for_a_tile, lines.count - line)};
    line += own.count;
    if (!panel->y_is_packed) {
      multiply_tile(panel, r, own, height, vectors, BY_TABLES);
    } else if (panel->x_is_dense) {
      multiply_tile(panel, r, own, height, vectors, BOTH_DENSE);
    } else {
      multiply_tile(panel, r, own, height, vectors, Y_DENSE);
    }
  }
  switch (panel->rows - r) {
    case 1: multiply_tile(panel, r, (Side){0}, 1, vectors, BY_TABLES); break;
    case 2: multiply_tile(panel, r, (Side){0}, 2, vectors, BY_TABLES); break;
    case 3: multiply_tile(panel, r, (Side){0}, 3, vectors, BY_TABLES); break;
    case 4: if (height > 4) multiply_tile(panel, r, (Side){0}, 4, vectors, BY_TABLES); break;
    case 5: if (height > 5) multiply_tile(panel, r, (Side){0}, 5, vectors, BY_TABLES); break;
  }
}

/* Each width is a function of its own, since compilers allocate registers badly in a very large one. */
#define DEFINE_PANEL(vectors) \
  __attribute__((noinline)) static void panel_of_##vectors(const Panel *panel) { multiply_tiles(panel, vectors); }
DEFINE_PANEL(1)
DEFINE_PANEL(2)
DEFINE_PANEL(3)
#if TILE_VECTORS == 4
DEFINE_PANEL(4)
static void (*const panel_kernels[])(const Panel *) = {panel_of_1, panel_of_2, panel_of_3, panel_of_4};
#else
static void (*const panel_kernels[])(const Panel *) = {panel_of_1, panel_of_2, panel_of_3};
#endif

/* The width of the next panel. A last one of a single vector would be slow, so the one before leaves it another. */
INLINE ptrdiff_t panel_width(ptrdiff_t remaining) {
  return parts_in(remaining, LANES) == TILE_VECTORS + 1 ? PANEL_WIDTH - LANES : smaller(PANEL_WIDTH, remaining);
}

static void multiply_panel(const Panel *panel) { panel_kernels[parts_in(panel->width, LANES) - 1](panel); }
