/* FOLD, REDUCE and ROUTE: reductions, pooling, depthwise convolution and dot products. */

#define VECTORS_IN_A_PIECE 4096
#define ABREAST 8
#define STRIP (ABREAST * LANES)

INLINE vector identity_of(const int variant) {
  return (vector){0} + (variant == MAXIMUM ? -INFINITY : variant == MINIMUM ? INFINITY : 0);
}

/* A NaN wins, as in NumPy. */
INLINE vector combine(const int variant, vector a, vector b) {
  if (variant == MAXIMUM) return choose((a > b) | (a != a), a, b);
  if (variant == MINIMUM) return choose((a < b) | (a != a), a, b);
  return a + b;
}

INLINE vector term(const int variant, const float *x, const float *y, const ptrdiff_t count) {
  return variant == PRODUCTS ? load_some(x, count) * load_some(y, count) : load_some(x, count);
}

/* The items are a FOLD's strips of results, or a REDUCE's results. */
typedef struct {
  const Call *call;
  ptrdiff_t items, items_in_a_piece;
} FoldJob;

INLINE float *row_of(const Call *call, int operand, ptrdiff_t row) {
  return (float *)call->base[operand] + call->operands[operand].table[ROWS][row];
}

/* Each sum runs strictly in order, as TFLite's do. Several sums at once hide the wait for each addition. */
INLINE void fold_columns(const int variant, const Call *call, float *const at[3], ptrdiff_t w, const int vectors, const ptrdiff_t count) {
  const int32_t *xs = call->operands[1].table[DEPTH], *ys = call->operands[2].table[DEPTH];
  vector sums[ABREAST];
  UNROLL for (int v = 0; v < vectors; v++) sums[v] = identity_of(variant);
  for (ptrdiff_t d = 0, depth = call->instruction->size[DEPTH]; d < depth; d++) {
    const float *x = at[1] + w + xs[d], *y = at[2] + w + ys[d];
    UNROLL for (int v = 0; v < vectors; v++) sums[v] = combine(variant, sums[v], term(variant, x + v * LANES, y + v * LANES, count));
  }
  UNROLL for (int v = 0; v < vectors; v++) store_some(at[0] + w + v * LANES, sums[v], count);
}

INLINE void fold_range(const int variant, const Call *call, ptrdiff_t first, ptrdiff_t end) {
  const ptrdiff_t width = call->instruction->size[WIDTH], strips = parts_in(width, STRIP);
  for (ptrdiff_t row = first / strips, w = first % strips * STRIP; row * strips + w / STRIP < end; row++, w = 0) {
    float *const at[3] = {row_of(call, 0, row), row_of(call, 1, row), row_of(call, 2, row)};
    const ptrdiff_t last = smaller(width, (end - row * strips) * STRIP);
    for (; w + STRIP <= last; w += STRIP) fold_columns(variant, call, at, w, ABREAST, LANES);
    for (; w + 4 * LANES <= last; w += 4 * LANES) fold_columns(variant, call, at, w, 4, LANES);
    for (; w + 2 * LANES <= last; w += 2 * LANES) fold_columns(variant, call, at, w, 2, LANES);
    for (; w + LANES <= last; w += LANES) fold_columns(variant, call, at, w, 1, LANES);
    if (w < last) fold_columns(variant, call, at, w, 1, last - w);
  }
}

INLINE void reduce_row(const int variant, const Call *call, ptrdiff_t row) {
  const ptrdiff_t *size = call->instruction->size, width = size[WIDTH];
  vector sums[4] = {identity_of(variant), identity_of(variant), identity_of(variant), identity_of(variant)};
  for (ptrdiff_t d = 0; d < size[DEPTH]; d++) {
    const float *x = row_of(call, 1, row) + call->operands[1].table[DEPTH][d];
    const float *y = row_of(call, 2, row) + call->operands[2].table[DEPTH][d];
    ptrdiff_t w = 0;
    for (; w + 4 * LANES <= width; w += 4 * LANES) {
      UNROLL for (int at = 0; at < 4; at++) {
        sums[at] = combine(variant, sums[at], term(variant, x + w + at * LANES, y + w + at * LANES, LANES));
      }
    }
    for (; w + LANES <= width; w += LANES) sums[0] = combine(variant, sums[0], term(variant, x + w, y + w, LANES));
    if (w < width) {
      const vector rest = choose(first_lanes(width - w), term(variant, x + w, y + w, width - w), identity_of(variant));
      sums[1] = combine(variant, sums[1], rest);
    }
  }
  vector total = combine(variant, combine(variant, sums[0], sums[1]), combine(variant, sums[2], sums[3]));
  UNROLL for (int half = LANES / 2; half; half /= 2) total = combine(variant, total, swap_lanes(total, half));
  *row_of(call, 0, row) = total[0];
}

INLINE void reduce_range(const int variant, const Call *call, ptrdiff_t first, ptrdiff_t end) {
  for (ptrdiff_t row = first; row < end; row++) reduce_row(variant, call, row);
}

#define DEFINE_PIECE(name, range)                                                                 \
  static void name(const void *fold_job, ptrdiff_t piece, __attribute__((unused)) Worker *worker) { \
    const FoldJob *job = fold_job;                                                                \
    const ptrdiff_t first = piece * job->items_in_a_piece;                                        \
    const ptrdiff_t end = smaller(first + job->items_in_a_piece, job->items);                     \
    switch (job->call->instruction->variant) {                                                    \
      case SUM: range(SUM, job->call, first, end); break;                                         \
      case MAXIMUM: range(MAXIMUM, job->call, first, end); break;                                 \
      case MINIMUM: range(MINIMUM, job->call, first, end); break;                                 \
      default: range(PRODUCTS, job->call, first, end);                                            \
    }                                                                                             \
  }
DEFINE_PIECE(fold_piece, fold_range)
DEFINE_PIECE(reduce_piece, reduce_range)

static bool run_items(const Call *call, Worker *worker, Piece piece, ptrdiff_t items, ptrdiff_t vectors_each) {
  const FoldJob job = {call, items, parts_in(VECTORS_IN_A_PIECE, vectors_each + 4)};
  pool_run(worker, piece, &job, parts_in(items, job.items_in_a_piece), (double)items * (vectors_each + 4));
  return true;
}

static bool run_fold(const Call *call, Worker *worker) {
  const ptrdiff_t *size = call->instruction->size;
  const ptrdiff_t vectors_in_a_strip = smaller(ABREAST, parts_in(size[WIDTH], LANES));
  return run_items(call, worker, fold_piece, size[ROWS] * parts_in(size[WIDTH], STRIP), size[DEPTH] * vectors_in_a_strip);
}

static bool run_reduce(const Call *call, Worker *worker) {
  const ptrdiff_t *size = call->instruction->size;
  return run_items(call, worker, reduce_piece, size[ROWS], size[DEPTH] * parts_in(size[WIDTH], LANES));
}

/* The operands are the windows of the result and of the input, the maxima, and their gradient. */
INLINE void route_column(const Call *call, float *const at[4], ptrdiff_t w, const ptrdiff_t count) {
  const vector maximum = load_some(at[2] + w, count), gradient = load_some(at[3] + w, count);
  mask unclaimed = first_lanes(LANES);
  for (ptrdiff_t d = 0; d < call->instruction->size[DEPTH]; d++) {
    float *out = at[0] + call->operands[0].table[DEPTH][d] + w;
    const mask wins = (load_some(at[1] + call->operands[1].table[DEPTH][d] + w, count) == maximum) & unclaimed;
    const vector share = choose(wins, gradient, (vector){0});
    store_some(out, call->instruction->variant == ASSIGN ? share : load_some(out, count) + share, count);
    unclaimed &= ~wins;
  }
}

/* Windows overlap, so each piece is one whole image. */
static void route_piece(const void *job, ptrdiff_t batch, __attribute__((unused)) Worker *worker) {
  const Call *call = job;
  const ptrdiff_t *size = call->instruction->size;
  for (ptrdiff_t row = 0; row < size[ROWS]; row++) {
    float *at[4];
    for (int index = 0; index < 4; index++) at[index] = row_of(call, index, row) + call->operands[index].table[BATCH][batch];
    ptrdiff_t w = 0;
    for (; w + LANES <= size[WIDTH]; w += LANES) route_column(call, at, w, LANES);
    if (w < size[WIDTH]) route_column(call, at, w, size[WIDTH] - w);
  }
}

static bool run_route(const Call *call, Worker *worker) {
  const ptrdiff_t *size = call->instruction->size;
  const double vectors = (double)size[BATCH] * size[ROWS] * size[DEPTH] * parts_in(size[WIDTH], LANES);
  pool_run(worker, route_piece, call, size[BATCH], 3 * vectors);
  return true;
}
