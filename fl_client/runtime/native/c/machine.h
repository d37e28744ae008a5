/* The instructions of a native program.
 *
 * Every operand is addressed as base + batch[b] + rows[r] + depth[d] + w * step, through tables of
 * offsets. Transposes, broadcasts and sliding windows are then only different tables, and
 * program.c can prove every access to be in bounds before anything runs.
 *
 * Instructions come in blocks. A block runs a number of times, and each time every operand has moved on by its
 * `advance`. In order, that is a loop. Shared among the threads, the repeats are bands of rows, each of which
 * goes through all the block's instructions while it is in the cache.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "pool.h"

enum { BATCH, ROWS, DEPTH, WIDTH, AXIS_COUNT };

enum {
  MAP,      /* a chain of elementwise steps, a tile at a time */
  CONTRACT, /* out[b,r,w] = sum over d of x[b,r,d] * y[b,d,w]; y may be int8, and have any step */
  FOLD,     /* out[r,w] = x[r,d,w] combined over d */
  REDUCE,   /* out[r] = x[r,d,w] combined over d and w */
  ROUTE,    /* the gradient of a FOLD that took the maximum */
  GATHER,
  SCATTER,
  KIND_COUNT
};
enum { ASSIGN, ADD, SUBTRACT };           /* the variants of CONTRACT */
enum { SUM, MAXIMUM, MINIMUM, PRODUCTS }; /* the variants of FOLD and REDUCE; the last sums x * y */

#define MAX_OPERANDS 32
#define MAX_TILE 1024

/* The first slots. A TEMPORARY lives only in a MAP's tile, and each thread has its own PRIVATE slot. */
enum { TEMPORARY = -1, SHARED, PRIVATE, FIRST_ARRAY };

typedef struct {
  ptrdiff_t slot;
  ptrdiff_t offset, advance; /* in bytes; the tables and the step count in items */
  ptrdiff_t item_size;
  const int32_t *table[WIDTH];
  ptrdiff_t size[AXIS_COUNT];
  ptrdiff_t step;
  bool rows_are_alike;
  bool is_written;
} Operand;

typedef struct {
  int operation;
  int operands[4]; /* the result, then the inputs; an unused one repeats the first input */
} Step;

typedef struct {
  int kind;
  ptrdiff_t variant; /* for MAP the tile's length; for GATHER and SCATTER the number of rows to choose from */
  ptrdiff_t size[AXIS_COUNT];
  int operand_count, step_count;
  Operand *operands;
  Step *steps;
} Instruction;

typedef struct {
  ptrdiff_t first, end, repeats;
  bool are_bands;
} Block;

/* An instruction with the addresses that it has in one call. */
typedef struct {
  const Instruction *instruction;
  const Operand *operands;
  char *base[MAX_OPERANDS];
} Call;

/* The kernels, compiled for one set of vector instructions. They return false for an index out of range. */
typedef struct {
  const char *name;
  bool (*run[KIND_COUNT])(const Call *, Worker *);
} Kernels;

extern const Kernels baseline_kernels, avx2_kernels, avx512_kernels;

static inline ptrdiff_t smaller(ptrdiff_t a, ptrdiff_t b) { return a < b ? a : b; }
static inline ptrdiff_t larger(ptrdiff_t a, ptrdiff_t b) { return a > b ? a : b; }
static inline ptrdiff_t parts_in(ptrdiff_t whole, ptrdiff_t part) { return (whole + part - 1) / part; }
