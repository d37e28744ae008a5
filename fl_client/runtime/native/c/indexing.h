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

/* Adds the picked rows to the table. As in a segment sum, one with a negative index is dropped. */
static bool run_scatter(const Call *call, __attribute__((unused)) Worker *worker) {
  const Operand *table = &call->operands[0], *picked = &call->operands[1];
  const ptrdiff_t width = picked->size[WIDTH];
  for (ptrdiff_t row = 0; row < picked->size[ROWS]; row++) {
    const int64_t index = index_at(call, row);
    if (index >= call->instruction->variant) return false;
    if (index < 0) continue;
    float *to = (float *)call->base[0] + table->table[BATCH][0] + index * width;
    const float *from = (const float *)call->base[1] + picked->table[BATCH][0] + picked->table[ROWS][row];
    for (ptrdiff_t w = 0; w < width; w++) to[w] += from[w];
  }
  return true;
}
