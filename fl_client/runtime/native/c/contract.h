/* CONTRACT: matrix products and, since x may be any window view, convolutions.
 *
 * A piece of the result goes along the depth in blocks. A block of x stays in the second cache and a panel of y in
 * the first; each is packed on the way if that pays. So weights need no other copy, even transposed or as int8.
 * The order of each sum depends only on the shapes, so the number of threads cannot change a result.
 */

#include "packing.h"
#include "tiles.h"

#define BLOCK_DEPTH (PANEL_WIDTH > 32 ? 128 : 256)
#define BLOCK_ROWS 288
#define BLOCK_WIDTH 768
#define PACKED_X_STRIDE (BLOCK_DEPTH + FLOATS_IN_A_LINE) /* rows a power of two apart would evict each other */
#define FEW 12
#define ROWS_WORTH_PACKING_Y (4 * TILE_ROWS)

typedef struct {
  float y[BLOCK_DEPTH * PANEL_WIDTH], x[BLOCK_ROWS * PACKED_X_STRIDE];
  int32_t counting[BLOCK_DEPTH], y_depth[BLOCK_DEPTH], y_columns[PANEL_WIDTH], y_lines[BLOCK_DEPTH * PANEL_WIDTH];
  int32_t packed_x_rows[BLOCK_ROWS], x_rows[BLOCK_ROWS], out_rows[BLOCK_ROWS];
} Packed;
_Static_assert(sizeof(Packed) <= SCRATCH_BYTES && BLOCK_ROWS % LANES == 0, "the blocks must fit, padded");

typedef struct {
  const Call *call;
  ptrdiff_t block_rows, block_width, block_depth, row_blocks, column_blocks;
  bool skips_zero_rows;
} Contraction;

/* Lists the piece's rows, and returns their number. */
static ptrdiff_t choose_rows(const Contraction *plan, const float *x_base, ptrdiff_t first, Packed *packed) {
  const Operand *out = &plan->call->operands[0], *x = &plan->call->operands[1];
  ptrdiff_t rows = 0;
  for (ptrdiff_t r = first; r < smaller(first + plan->block_rows, x->size[ROWS]); r++) {
    bool counts = !plan->skips_zero_rows;
    for (ptrdiff_t d = 0; plan->skips_zero_rows && d < x->size[DEPTH]; d++) {
      counts |= x_base[(ptrdiff_t)x->table[ROWS][r] + x->table[DEPTH][d]] != 0;
    }
    packed->x_rows[rows] = x->table[ROWS][r];
    packed->out_rows[rows] = out->table[ROWS][r];
    packed->packed_x_rows[rows] = (int32_t)(rows * PACKED_X_STRIDE);
    rows += counts;
  }
  return rows;
}

/* Where the cache lines of a panel of y lie, in bytes from its first item. They are only hints, so they may overflow. */
static Side lines_of_panel(const Operand *y, Side depth, Packed *packed) {
  const ptrdiff_t line = 64 / y->item_size, depth_gap = y->step == 1 ? 1 : line, column_gap = y->step == 1 ? line : 1;
  ptrdiff_t count = 0;
  for (ptrdiff_t d = 0; d < depth.count; d += depth_gap) {
    for (ptrdiff_t w = 0; w < PANEL_WIDTH; w += column_gap) {
      packed->y_lines[count++] = (int32_t)((depth.offsets[d] - *depth.offsets + w * y->step) * y->item_size);
    }
  }
  return (Side){packed->y_lines, count};
}

/* Each panel of y goes over the whole block of x. A transposed block uses its cache lines badly, and rows that lie
 * a multiple of 2 KB apart evict each other, so these repay a copy soonest. */
static ptrdiff_t width_worth_packing(const Operand *x) {
  const ptrdiff_t between_rows = x->size[ROWS] < 2 ? 0 : (ptrdiff_t)x->table[ROWS][1] - x->table[ROWS][0];
  return between_rows == 1 || between_rows % 512 == 0 ? 128 : 512;
}

static void contract_piece(const void *job, ptrdiff_t piece, Worker *worker) {
  const Contraction *plan = job;
  const Call *call = plan->call;
  const ptrdiff_t *size = call->instruction->size;
  const Operand *out = &call->operands[0], *x = &call->operands[1], *y = &call->operands[2];
  const ptrdiff_t blocks = plan->row_blocks * plan->column_blocks, batch = piece / blocks;
  const ptrdiff_t first_column = piece % blocks / plan->row_blocks * plan->block_width;
  const ptrdiff_t end_column = smaller(first_column + plan->block_width, size[WIDTH]);
  const float *x_base = (const float *)call->base[1] + x->table[BATCH][batch];
  const char *y_base = call->base[2] + y->table[BATCH][batch] * y->item_size;
  const ptrdiff_t column_bytes = y->step * y->item_size;

  Packed *packed = (Packed *)worker->scratch;
  const ptrdiff_t rows = choose_rows(plan, x_base, piece % plan->row_blocks * plan->block_rows, packed);
  const bool must_pack_y = y->step != 1 || y->item_size == 1, packs_y = must_pack_y || rows > ROWS_WORTH_PACKING_Y;
  const bool packs_x = packs_y && end_column - first_column >= width_worth_packing(x);
  for (ptrdiff_t w = 0; w < smaller(PANEL_WIDTH, size[WIDTH]); w++) packed->y_columns[w] = (int32_t)(w * y->step);
  for (ptrdiff_t d = 0; packs_x && d < plan->block_depth; d++) packed->counting[d] = (int32_t)d;

  Panel panel = {.rows = rows, .out_rows = packed->out_rows};
  for (ptrdiff_t d = 0; rows && d < size[DEPTH] && !pool_is_cancelled(worker->pool); d += plan->block_depth) {
    panel.depth = smaller(plan->block_depth, size[DEPTH] - d);
    panel.variant = d && call->instruction->variant == ASSIGN ? ADD : (int)call->instruction->variant;
    const Side x_depth = {x->table[DEPTH] + d, panel.depth}, y_depth = {y->table[DEPTH] + d, panel.depth};
    if (packs_x) pack(packed->x, PACKED_X_STRIDE, x_base, 4, (Side){packed->x_rows, rows}, x_depth);
    panel.x = packs_x ? packed->x : x_base;
    panel.x_rows = packs_x ? packed->packed_x_rows : packed->x_rows;
    panel.x_depth = packs_x ? packed->counting : x_depth.offsets;
    panel.x_is_dense = are_consecutive(panel.x_depth, panel.depth);
    panel.next_lines = packs_y && plan->block_depth * size[WIDTH] > 8192 ? lines_of_panel(y, y_depth, packed) : (Side){0};
    for (ptrdiff_t column = first_column; column < end_column; column += panel.width) {
      const char *y_panel = y_base + column * column_bytes;
      panel.width = panel_width(end_column - column);
      panel.out = (float *)call->base[0] + out->table[BATCH][batch] + column;
      panel.y_is_packed = packs_y || panel.width % LANES;
      panel.y = panel.y_is_packed ? packed->y : (const float *)y_panel;
      panel.y_depth = panel.y_is_packed ? packed->y_depth : y_depth.offsets;
      if (panel.y_is_packed) {
        const ptrdiff_t stride = parts_in(panel.width, LANES) * LANES;
        pack(packed->y, stride, y_panel, y->item_size, y_depth, (Side){packed->y_columns, panel.width});
        for (int32_t at = 0; at < panel.depth; at++) packed->y_depth[at] = at * (int32_t)stride;
      }
      const bool is_last = column + panel.width >= end_column;
      const ptrdiff_t next_d = is_last && d + panel.depth < size[DEPTH] ? d + panel.depth : d;
      const ptrdiff_t next_column = is_last ? first_column : column + panel.width;
      panel.next_panel = (uintptr_t)(y_base + next_column * column_bytes + y->table[DEPTH][next_d] * y->item_size);
      multiply_panel(&panel);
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

static bool run_contract(const Call *call, Worker *worker) {
  const ptrdiff_t *size = call->instruction->size, rows = size[ROWS], depth = size[DEPTH], width = size[WIDTH];
  const Operand *y = &call->operands[2];
  const bool y_is_plain = y->step == 1 && y->item_size == 4, is_wide = y_is_plain && width > PANEL_WIDTH;
  ptrdiff_t row_blocks = parts_in(rows, BLOCK_ROWS), column_blocks = parts_in(width, BLOCK_WIDTH);
  Contraction plan = {.call = call, .block_depth = even_part(depth, parts_in(depth, BLOCK_DEPTH), FLOATS_IN_A_LINE)};
  if (rows <= ROWS_WORTH_PACKING_Y && is_wide) {
    /* Reading y is much of the work, so go along a few of its rows at a time: the longer they are, the fewer. */
    plan.block_depth = rows > FEW ? 32 : width > 512 ? 16 : 64;
    column_blocks = larger(2, width / 1024);
  } else if (depth <= FEW && is_wide) {
    /* Writing out is all the work. In a weight update, a row whose input is zero needs none, unless 0 * y is NaN. */
    row_blocks = parts_in(rows, 3 * TILE_ROWS);
    plan.skips_zero_rows = call->instruction->variant != ASSIGN && size[BATCH] == 1 && is_all_finite(y, (const float *)call->base[2]);
  } else if (pool_width(worker) > 1) {
    /* Pieces that share out evenly. They are few and square, since each packs its own part of x and y. */
    for (ptrdiff_t count; (count = size[BATCH] * row_blocks * column_blocks) % pool_width(worker) && count < 4 * pool_width(worker);) {
      if (width / column_blocks > larger(rows / row_blocks, PANEL_WIDTH)) column_blocks++; else row_blocks++;
    }
  }
  plan.block_rows = even_part(rows, row_blocks, ROWS_OF_TILE(smaller(TILE_VECTORS, parts_in(panel_width(width), LANES))));
  plan.block_width = even_part(width, column_blocks, width > 8 * PANEL_WIDTH ? PANEL_WIDTH : 2 * LANES);
  plan.row_blocks = parts_in(rows, plan.block_rows);
  plan.column_blocks = parts_in(width, plan.block_width);
  const double vector_steps = (double)size[BATCH] * larger(rows, 4) * larger(depth, 4) * parts_in(width, LANES);
  pool_run(worker, contract_piece, &plan, size[BATCH] * plan.row_blocks * plan.column_blocks, 0.3 * vector_steps);
  return true;
}
