/* MAP: takes each tile through all the steps while it is in the cache. */

#include "operations.h"
#include "transcendental.h"

#define TILES_IN_A_PIECE 16

typedef void (*Operation)(ptrdiff_t count, void *result, const void *xs, const void *ys, const void *zs);

#define DEFINE(name, R, X, Y, Z, expression)                                                               \
  static void name##_##R##X##Y(ptrdiff_t count, void *result, const void *xs, const void *ys, const void *zs) { \
    NO_LOOP_CARRIED_DEPENDENCE                                                                             \
    for (ptrdiff_t index = 0; index < count; index++) {                                                    \
      type_##X x = ((const type_##X *)xs)[index];                                                          \
      __attribute__((unused)) type_##Y y = ((const type_##Y *)ys)[index];                                  \
      __attribute__((unused)) type_##Z z = ((const type_##Z *)zs)[index];                                  \
      ((type_##R *)result)[index] = (type_##R)(expression);                                                \
    }                                                                                                      \
  }
OPERATIONS(DEFINE)

#define LIST(name, R, X, Y, Z, expression) name##_##R##X##Y,
static const Operation operations[] = {OPERATIONS(LIST)};

/* Copies items `start` to `start + count` of an operand into a tile, or back out of it. */
#define DEFINE_TRANSFER(name, T, ASSIGNMENT)                                                          \
  static void name(const Operand *operand, char *base, void *tile_bytes, ptrdiff_t start, ptrdiff_t count) { \
    const ptrdiff_t width = operand->size[WIDTH], step = operand->step;                               \
    const int32_t *row = operand->table[ROWS] + start / width;                                        \
    T *restrict tile = tile_bytes;                                                                    \
    for (ptrdiff_t column = start % width, length; count; count -= length, tile += length, column = 0) { \
      T *restrict memory = (T *)base + *row++ + column * step;                                        \
      length = smaller(count, width - column);                                                        \
      if (step == 1) {                                                                                \
        for (ptrdiff_t at = 0; at < length; at++) ASSIGNMENT(tile[at], memory[at]);                   \
      } else if (step == 0) {                                                                         \
        for (ptrdiff_t at = 0; at < length; at++) ASSIGNMENT(tile[at], memory[0]);                    \
      } else {                                                                                        \
        for (ptrdiff_t at = 0; at < length; at++) ASSIGNMENT(tile[at], memory[at * step]);            \
      }                                                                                               \
    }                                                                                                 \
  }
#define LOAD(tile, memory) tile = memory
#define STORE(tile, memory) memory = tile
DEFINE_TRANSFER(load_1, uint8_t, LOAD)
DEFINE_TRANSFER(load_4, uint32_t, LOAD)
DEFINE_TRANSFER(load_8, uint64_t, LOAD)
DEFINE_TRANSFER(store_1, uint8_t, STORE)
DEFINE_TRANSFER(store_4, uint32_t, STORE)
DEFINE_TRANSFER(store_8, uint64_t, STORE)

/* Where these items lie in memory, if they lie side by side. */
INLINE char *in_place(const Operand *operand, char *base, ptrdiff_t start, ptrdiff_t count) {
  const ptrdiff_t width = operand->size[WIDTH], row = operand->size[ROWS] == 1 ? 0 : start / width;
  const ptrdiff_t column = start - row * width;
  if (operand->step != 1 || column + count > width) return NULL;
  return base + (operand->table[ROWS][row] + column) * operand->item_size;
}

static void map_piece(const void *job, ptrdiff_t piece, Worker *worker) {
  const Call *call = job;
  const Instruction *map = call->instruction;
  const ptrdiff_t tile = map->variant, first = piece * tile * TILES_IN_A_PIECE;
  const ptrdiff_t end = smaller(first + tile * TILES_IN_A_PIECE, map->size[WIDTH]);
  _Static_assert(MAX_OPERANDS * MAX_TILE * 8 <= SCRATCH_BYTES, "each operand needs room for a tile");

  for (ptrdiff_t start = first; start < end; start += tile) {
    const ptrdiff_t count = smaller(tile, end - start);
    char *at[MAX_OPERANDS], *room = worker->scratch;
    uint32_t to_store = 0;
    for (int index = 0; index < map->operand_count; index++) {
      const Operand *operand = &call->operands[index];
      const ptrdiff_t size = operand->item_size;
      at[index] = room;
      room += parts_in(tile * size, 64) * 64;
      if (operand->slot == TEMPORARY) continue;
      char *direct = in_place(operand, call->base[index], start, count);
      if (direct) {
        at[index] = direct;
      } else if (operand->is_written) {
        to_store |= 1u << index;
      } else if (start == first || !operand->rows_are_alike || (operand->step && tile % operand->size[WIDTH])) {
        /* Otherwise it is a scalar or a short row that repeats, and the last tile's copy still holds. */
        (size == 4 ? load_4 : size == 8 ? load_8 : load_1)(operand, call->base[index], at[index], start, count);
      }
    }
    for (const Step *step = map->steps; step < map->steps + map->step_count; step++) {
      const int *chosen = step->operands;
      operations[step->operation](count, at[chosen[0]], at[chosen[1]], at[chosen[2]], at[chosen[3]]);
    }
    for (; to_store; to_store &= to_store - 1) {
      const int index = __builtin_ctz(to_store);
      const Operand *operand = &call->operands[index];
      const ptrdiff_t size = operand->item_size;
      (size == 4 ? store_4 : size == 8 ? store_8 : store_1)(operand, call->base[index], at[index], start, count);
    }
  }
}

static bool run_map(const Call *call, Worker *worker) {
  const Instruction *map = call->instruction;
  const ptrdiff_t count = map->size[WIDTH];
  pool_run(worker, map_piece, call, parts_in(count, map->variant * TILES_IN_A_PIECE), 0.1 * count * (map->step_count + 2));
  return true;
}
