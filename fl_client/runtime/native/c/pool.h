/* The threads of one run. They start on first need, and end with the run. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#define SCRATCH_BYTES (1 << 17)

typedef struct Pool Pool;
typedef void (*Piece)(const void *job, ptrdiff_t index, void *scratch);

Pool *pool_create(int threads);
void pool_destroy(Pool *);

/* Calls `piece` once for each index below `count`, unless cancelled. `nanoseconds` is a guess at
 * the whole job's time on one thread. */
void pool_run(Pool *, Piece piece, const void *job, ptrdiff_t count, double nanoseconds);

void pool_cancel(Pool *);
bool pool_is_cancelled(Pool *);

/* Denormal numbers are very slow, so like TensorFlow we treat them as zero. Returns the state to restore. */
unsigned long flush_denormals(void);
void restore_denormals(unsigned long);
