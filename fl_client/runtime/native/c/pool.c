#include "pool.h"

#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#define MAX_THREADS 16
#define WORTH_SHARING_NANOSECONDS 12e3
#define POLLS_BEFORE_YIELDING 64
#define POLLS_BEFORE_SLEEPING 600 /* a few hundred microseconds, which bridges the Python between two steps */

#if defined(__x86_64__)
#include <xmmintrin.h>
static unsigned long float_state(void) { return _mm_getcsr(); }
void restore_denormals(unsigned long state) { _mm_setcsr((unsigned)state); }
#define FLUSH_BITS 0x8040
#define RELAX() _mm_pause()
#elif defined(__aarch64__)
static unsigned long float_state(void) {
  unsigned long state;
  __asm__ volatile("mrs %0, fpcr" : "=r"(state));
  return state;
}
void restore_denormals(unsigned long state) { __asm__ volatile("msr fpcr, %0" : : "r"(state)); }
#define FLUSH_BITS (1ul << 24)
#define RELAX() __asm__ volatile("yield")
#else
static unsigned long float_state(void) { return 0; }
void restore_denormals(unsigned long state) { (void)state; }
#define FLUSH_BITS 0
#define RELAX() ((void)0)
#endif

unsigned long flush_denormals(void) {
  unsigned long state = float_state();
  restore_denormals(state | FLUSH_BITS);
  return state;
}

/* Each thread starts on a range of its own, so that it meets the same data, in its own cache, in every step. */
typedef struct {
  _Alignas(128) atomic_ptrdiff_t next;
  ptrdiff_t end;
  Pool *pool;
  pthread_t thread;
  _Alignas(128) char scratch[SCRATCH_BYTES];
} Worker;

struct Pool {
  int wanted, size; /* the caller is worker 0 */
  pthread_mutex_t lock;
  pthread_cond_t wake;
  Piece piece;
  const void *job;
  atomic_bool is_cancelled, is_ending;
  _Alignas(128) atomic_uint round;
  atomic_bool is_open;
  atomic_int at_work, asleep;
  Worker workers[];
};

static void take_pieces(Worker *self) {
  Pool *pool = self->pool;
  for (int turn = 0; turn < pool->size; turn++) {
    Worker *owner = &pool->workers[(self - pool->workers + turn) % pool->size];
    for (ptrdiff_t index; !pool->is_cancelled && (index = owner->next++) < owner->end;) {
      pool->piece(pool->job, index, self->scratch);
    }
  }
}

static void pause_briefly(unsigned polls) {
  if (polls < POLLS_BEFORE_YIELDING) {
    RELAX();
  } else {
    sched_yield();
  }
}

static void await_round(Pool *pool, unsigned seen) {
  for (unsigned polls = 0; polls < POLLS_BEFORE_SLEEPING; polls++) {
    if (pool->round != seen) return;
    pause_briefly(polls);
  }
  pthread_mutex_lock(&pool->lock);
  pool->asleep++;
  while (pool->round == seen) pthread_cond_wait(&pool->wake, &pool->lock);
  pool->asleep--;
  pthread_mutex_unlock(&pool->lock);
}

static void announce_round(Pool *pool) {
  pool->round++;
  if (pool->asleep) {
    pthread_mutex_lock(&pool->lock);
    pthread_cond_broadcast(&pool->wake);
    pthread_mutex_unlock(&pool->lock);
  }
}

static void *work(void *worker) {
  Pool *pool = ((Worker *)worker)->pool;
  flush_denormals();
  for (;;) {
    unsigned seen = pool->round;
    if (pool->is_ending) return NULL;
    /* A thread that comes late finds the job closed, so the caller never waits for one to wake up. */
    pool->at_work++;
    if (pool->is_open) take_pieces(worker);
    pool->at_work--;
    await_round(pool, seen);
  }
}

static void start_threads(Pool *pool) {
  sigset_t all, before;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &before); /* signals are the host's business */
  while (pool->size < pool->wanted) {
    Worker *worker = &pool->workers[pool->size];
    worker->pool = pool;
    if (pthread_create(&worker->thread, NULL, work, worker)) break;
    pool->size++;
  }
  pool->wanted = pool->size;
  pthread_sigmask(SIG_SETMASK, &before, NULL);
}

Pool *pool_create(int threads) {
  threads = threads < 1 ? 1 : threads > MAX_THREADS ? MAX_THREADS : threads;
  Pool *pool;
  if (posix_memalign((void **)&pool, 128, sizeof(Pool) + (size_t)threads * sizeof(Worker))) return NULL;
  memset(pool, 0, sizeof(Pool));
  pool->wanted = threads;
  pool->size = 1;
  pool->workers[0].pool = pool;
  pthread_mutex_init(&pool->lock, NULL);
  pthread_cond_init(&pool->wake, NULL);
  return pool;
}

void pool_destroy(Pool *pool) {
  pool->is_ending = true;
  announce_round(pool);
  for (int index = 1; index < pool->size; index++) pthread_join(pool->workers[index].thread, NULL);
  pthread_cond_destroy(&pool->wake);
  pthread_mutex_destroy(&pool->lock);
  free(pool);
}

void pool_run(Pool *pool, Piece piece, const void *job, ptrdiff_t count, double nanoseconds) {
  if (count < 2 || pool->wanted < 2 || nanoseconds < WORTH_SHARING_NANOSECONDS) {
    for (ptrdiff_t index = 0; index < count && !pool->is_cancelled; index++) piece(job, index, pool->workers[0].scratch);
    return;
  }
  if (pool->size < pool->wanted) start_threads(pool);
  pool->piece = piece;
  pool->job = job;
  for (int index = 0; index < pool->size; index++) {
    pool->workers[index].next = count * index / pool->size;
    pool->workers[index].end = count * (index + 1) / pool->size;
  }
  pool->is_open = true;
  announce_round(pool);
  take_pieces(&pool->workers[0]);
  pool->is_open = false;
  for (unsigned polls = 0; pool->at_work; polls++) pause_briefly(polls);
}

void pool_cancel(Pool *pool) { pool->is_cancelled = true; }

bool pool_is_cancelled(Pool *pool) { return pool->is_cancelled; }
