/* CONTRACT: matrix products and, since x may be any window view, convolutions. x is never copied.
 *
 * The order of each sum depends only on the shapes, so the number of threads cannot change a result.
 */

#define TILE_ROWS 6
#define TILE_VECTORS (VECTOR_REGISTERS / 8)
#define PANEL_WIDTH (TILE_VECTORS * LANES)
#define BLOCK_DEPTH (8192 / PANEL_WIDTH > 256 ? 256 : 8192 / PANEL_WIDTH) /* a panel of y fits the first cache */
#define BLOCK_ROWS 120
#define FEW 12

typedef struct {
  const float *x[TILE_ROWS];
  float *out[TILE_ROWS];
  const float *y;
  const int32_t *x_offsets, *y_offsets;
  ptrdiff_t depth, width;
  int variant;
} Tile;

INLINE void multiply_tile(const Tile *tile, const int rows, const int vectors) {
  vector sums[TILE_ROWS][TILE_VECTORS];
  UNROLL for (int r = 0; r < rows; r++) UNROLL for (int v = 0; v < vectors; v++) sums[r][v] = (vector){0};
  for (ptrdiff_t d = 0; d < tile->depth; d++) {
    const float *y = tile->y + tile->y_offsets[d];
    const ptrdiff_t offset = tile->x_offsets[d];
    UNROLL for (int r = 0; r < rows; r++) {
      const float x = tile->x[r][offset];
      UNROLL for (int v = 0; v < vectors; v++) sums[r][v] += x * load(y + v * LANES);
    }
  }
  const int variant = tile->variant;
  const float sign = variant == SUBTRACT ? -1 : 1;
  const ptrdiff_t rest = tile->width - (vectors - 1) * LANES;
  UNROLL for (int r = 0; r < rows; r++) {
    float *out = tile->out[r];
    UNROLL for (int v = 0; v < vectors; v++, out += LANES) {
      const ptrdiff_t count = v < vectors - 1 ? LANES : rest;
      store_some(out, variant == ASSIGN ? sums[r][v] : load_some(out, count) + sign * sums[r][v], count);
    }
  }
}

#define DEFINE_TILE(rows, vectors) \
  static void tile_##rows##_##vectors(const Tile *tile) { multiply_tile(tile, rows, vectors); }
#define LIST_TILE(rows, vectors) tile_##rows##_##vectors,
#define FOR_ROWS(X, vectors) X(1, vectors) X(2, vectors) X(3, vectors) X(4, vectors) X(5, vectors) X(6, vectors)
#if TILE_VECTORS == 4
#define FOR_TILES(X) FOR_ROWS(X, 1) FOR_ROWS(X, 2) FOR_ROWS(X, 3) FOR_ROWS(X, 4)
#else
#define FOR_TILES(X) FOR_ROWS(X, 1) FOR_ROWS(X, 2)
#endif
FOR_TILES(DEFINE_TILE)
static void (*const tile_kernels[])(const Tile *) = {FOR_TILES(LIST_TILE)};

typedef struct {
  const Call *call;
  ptrdiff_t block_rows, block_width, block_depth, row_blocks, column_blocks;
  bool skips_zero_rows;
} Contraction;

/* Makes the tile read a copy of its panel that is dense, aligned and padded to whole vectors. */
static void pack_panel(Tile *tile, void *scratch) {
  _Static_assert(BLOCK_DEPTH * (PANEL_WIDTH + 1) * 4 <= SCRATCH_BYTES, "a panel and its offsets must fit");
  const ptrdiff_t whole = tile->width / LANES, rest = tile->width % LANES;
  vector *packed = scratch;
  int32_t *offsets = (int32_t *)scratch + BLOCK_DEPTH * PANEL_WIDTH;
  for (ptrdiff_t d = 0; d < tile->depth; d++) {
    const float *row = tile->y + tile->y_offsets[d];
    offsets[d] = (int32_t)((float *)packed - (float *)scratch);
    UNROLL for (int v = 0; v < TILE_VECTORS; v++) if (v < whole) *packed++ = load(row + v * LANES);
    if (rest) *packed++ = load_first(row + whole * LANES, rest);
  }
  tile->y = scratch;
  tile->y_offsets = offsets;
}

static void contract_piece(const void *job, ptrdiff_t piece, void *scratch) {
  const Contraction *plan = job;
  const Call *call = plan->call;
  const ptrdiff_t *size = call->instruction->size;
  const Operand *out = &call->operands[0], *x = &call->operands[1], *y = &call->operands[2];
  const ptrdiff_t blocks = plan->row_blocks * plan->column_blocks, batch = piece / blocks;
  const ptrdiff_t first_row = piece % plan->row_blocks * plan->block_rows;
  const ptrdiff_t first_column = piece % blocks / plan->row_blocks * plan->block_width;
  const ptrdiff_t end_column = smaller(first_column + plan->block_width, size[WIDTH]);

  const float *x_rows[BLOCK_ROWS];
  float *out_rows[BLOCK_ROWS];
  ptrdiff_t rows = 0;
  for (ptrdiff_t r = first_row; r < smaller(first_row + plan->block_rows, size[ROWS]); r++) {
    x_rows[rows] = (const float *)call->base[1] + x->table[BATCH][batch] + x->table[ROWS][r];
    out_rows[rows] = (float *)call->base[0] + out->table[BATCH][batch] + out->table[ROWS][r];
    bool counts = !plan->skips_zero_rows;
    for (ptrdiff_t d = 0; plan->skips_zero_rows && d < size[DEPTH]; d++) counts |= x_rows[rows][x->table[DEPTH][d]] != 0;
    rows += counts;
  }

  Tile tile;
  for (ptrdiff_t d = 0; d < size[DEPTH]; d += plan->block_depth) {
    tile.depth = smaller(plan->block_depth, size[DEPTH] - d);
    tile.x_offsets = x->table[DEPTH] + d;
    tile.variant = d && call->instruction->variant == ASSIGN ? ADD : (int)call->instruction->variant;
    for (ptrdiff_t column = first_column; column < end_column; column += PANEL_WIDTH) {
      tile.width = smaller(PANEL_WIDTH, end_column - column);
      tile.y = (const float *)call->base[2] + y->table[BATCH][batch] + column;
      tile.y_offsets = y->table[DEPTH] + d;
      if (rows > 3 * TILE_ROWS || tile.width % LANES) pack_panel(&tile, scratch);
      for (ptrdiff_t r = 0; r < rows; r += TILE_ROWS) {
        const ptrdiff_t height = smaller(TILE_ROWS, rows - r);
        for (ptrdiff_t at = 0; at < height; at++) {
          tile.x[at] = x_rows[r + at];
          tile.out[at] = out_rows[r + at] + column;
        }
        tile_kernels[(parts_in(tile.width, LANES) - 1) * TILE_ROWS + height - 1](&tile);
      }
    }
  }
}

static bool is_all_finite(const Operand *y, const float *base) {
  int is_finite = 1;
  for (ptrdiff_t d = 0; d < y->size[DEPTH]; d++) {
    const float *row = base + y->table[BATCH][0] + y->table[DEPTH][d];
    for (ptrdiff_t w = 0; w < y->size[WIDTH]; w++) is_finite &= fabsf(row[w]) < INFINITY;
  }
  return is_finite;
}

/* The size of `count` or fewer even parts of `whole`, in multiples of `unit`. */
INLINE ptrdiff_t even_part(ptrdiff_t whole, ptrdiff_t count, ptrdiff_t unit) {
  return parts_in(parts_in(whole, count), unit) * unit;
}

static bool run_contract(const Call *call, Pool *pool) {
  const ptrdiff_t *size = call->instruction->size, rows = size[ROWS], depth = size[DEPTH], width = size[WIDTH];
  Contraction plan = {.call = call, .block_width = even_part(width, parts_in(width, 512), PANEL_WIDTH)};
  plan.block_rows = even_part(rows, parts_in(rows, BLOCK_ROWS), TILE_ROWS);
  plan.block_depth = even_part(depth, parts_in(depth, BLOCK_DEPTH), 1);
  if (rows <= FEW && width > PANEL_WIDTH) {
    /* Reading y is all the work, so go along a few of its rows at a time. */
    plan.block_depth = 16;
    plan.block_width = even_part(width, larger(2, width / 1024), PANEL_WIDTH);
  } else if (depth <= FEW && width > PANEL_WIDTH) {
    /* Writing out is all the work. In a weight update, a row whose input is zero needs none, unless 0 * y is NaN. */
    plan.block_rows = 3 * TILE_ROWS;
    plan.skips_zero_rows = call->instruction->variant != ASSIGN && size[BATCH] == 1 &&
                           is_all_finite(&call->operands[2], (const float *)call->base[2]);
  } else if (size[BATCH] * parts_in(rows, plan.block_rows) * parts_in(width, plan.block_width) < 8) {
    /* Enough pieces to share out. */
    if (width > PANEL_WIDTH) {
      plan.block_width = even_part(width, 4, PANEL_WIDTH);
    } else {
      plan.block_rows = even_part(rows, 2 * parts_in(rows, BLOCK_ROWS), TILE_ROWS);
    }
  }
  plan.row_blocks = parts_in(rows, plan.block_rows);
  plan.column_blocks = parts_in(width, plan.block_width);
  const double vector_steps = (double)size[BATCH] * larger(rows, 4) * larger(depth, 4) * parts_in(width, LANES);
  pool_run(pool, contract_piece, &plan, size[BATCH] * plan.row_blocks * plan.column_blocks, 0.3 * vector_steps);
  return true;
}
