/* The threads of one run. They start on first need, and end with the run. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define SCRATCH_BYTES (1 << 19)

typedef struct Pool Pool;

/* One thread, as the code that it runs sees it. */
typedef struct {
  _Alignas(128) char scratch[SCRATCH_BYTES];
  Pool *pool;
  int index; /* the pool's caller has 0 */
  bool is_in_job;
} Worker;

typedef void (*Piece)(const void *job, ptrdiff_t index, Worker *);

Pool *pool_create(int threads);
void pool_destroy(Pool *);
Worker *pool_caller(Pool *);

/* How many threads may take the pieces of a job that this worker starts. Inside a job, only itself. */
int pool_width(const Worker *);

/* Calls `piece` once for each index below `count`, unless cancelled. `nanoseconds` is a guess at
 * the whole job's time on one thread. */
void pool_run(Worker *, Piece piece, const void *job, ptrdiff_t count, double nanoseconds);

void pool_cancel(Pool *);
bool pool_is_cancelled(Pool *);

int64_t nanoseconds_now(void);

/* Denormal numbers are very slow, so like TensorFlow we treat them as zero. Returns the state to restore. */
unsigned long flush_denormals(void);
void restore_denormals(unsigned long);
