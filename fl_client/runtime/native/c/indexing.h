/* GATHER and SCATTER: the only instructions whose addresses depend on data, so each index is checked.
 * Their operands are a table of `variant` rows, the rows that were picked, and the indices. */

INLINE int64_t index_at(const Call *call, ptrdiff_t row) {
  const ptrdiff_t at = call->operands[2].table[ROWS][row];
  return call->operands[2].item_size == 8 ? ((const int64_t *)call->base[2])[at] : ((const int32_t *)call->base[2])[at];
}

static bool run_gather(const Call *call, __attribute__((unused)) Worker *worker) {
  const Operand *table = &call->operands[0], *picked = &call->operands[1];
  const ptrdiff_t item = table->item_size, width = picked->size[WIDTH];
  for (ptrdiff_t batch = 0; batch < picked->size[BATCH]; batch++) {
    for (ptrdiff_t row = 0; row < picked->size[ROWS]; row++) {
      const int64_t index = index_at(call, row);
      if (index < 0 || index >= call->instruction->variant) return false;
      memmove(call->base[1] + ((ptrdiff_t)picked->table[BATCH][batch] + picked->table[ROWS][row]) * item,
              call->base[0] + (table->table[BATCH][batch] + index * width) * item, (size_t)(width * item));
    }
  }
  return true;
}

typedef struct {
  int32_t index, row;
} Pick;

static int compare_picks(const void *one, const void *other) {
  const Pick *a = one, *b = other;
  return a->index != b->index ? a->index - b->index : a->row - b->row;
}

/* Rows with one index are summed first: each of many small steps might be lost in the rounding of the weight. */
static void add_picks(const Call *call, const Pick *picks, ptrdiff_t count) {
  const Operand *table = &call->operands[0], *picked = &call->operands[1];
  const ptrdiff_t width = picked->size[WIDTH];
  const float *from = (const float *)call->base[1] + picked->table[BATCH][0];
  for (ptrdiff_t first = 0, end = 0; first < count; first = end) {
    while (end < count && picks[end].index == picks[first].index) end++;
    float *to = (float *)call->base[0] + table->table[BATCH][0] + picks[first].index * width;
    for (ptrdiff_t w = 0; w < width; w += LANES) {
      const ptrdiff_t lanes = smaller(LANES, width - w);
      vector sum = {0};
      for (ptrdiff_t at = first; at < end; at++) sum += load_some(from + picked->table[ROWS][picks[at].row] + w, lanes);
      store_some(to + w, load_some(to + w, lanes) + sum, lanes);
    }
  }
}

/* Adds the picked rows to the table. As in a segment sum, one with a negative index is dropped. */
static bool run_scatter(const Call *call, Worker *worker) {
  const ptrdiff_t rows = call->operands[1].size[ROWS], room = SCRATCH_BYTES / sizeof(Pick);
  Pick *picks = (Pick *)worker->scratch;
  for (ptrdiff_t row = 0; row < rows;) {
    ptrdiff_t count = 0;
    for (; row < rows && count < room; row++) {
      const int64_t index = index_at(call, row);
      if (index >= call->instruction->variant) return false;
      if (index >= 0) picks[count++] = (Pick){(int32_t)index, (int32_t)row};
    }
    qsort(picks, (size_t)count, sizeof *picks, compare_picks);
    add_picks(call, picks, count);
  }
  return true;
}
