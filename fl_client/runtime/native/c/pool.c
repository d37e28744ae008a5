#include "pool.h"

#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#define MAX_THREADS 16
#define WORTH_SHARING_NANOSECONDS 12e3
#define SPIN_NANOSECONDS 200000 /* bridges the Python between two steps */
#define FIRST_CREDIT_NANOSECONDS 4000000
#define MOST_CREDIT_NANOSECONDS 200000000
#define SOLITUDE_PER_LOSS 12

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

int64_t nanoseconds_now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return time.tv_sec * INT64_C(1000000000) + time.tv_nsec;
}

/* Each thread starts on a range of its own, so that it meets the same data, in its own cache, in every step. */
typedef struct {
  Worker worker;
  _Alignas(128) atomic_ptrdiff_t next;
  ptrdiff_t end;
  pthread_t thread;
} Member;

/* A number that threads wait on. They spin at first and then sleep, but never yield: on a busy device that
 * would hand the core to another program for a whole time slice. */
typedef struct {
  _Alignas(128) atomic_uint value;
  atomic_int sleepers;
  pthread_mutex_t lock;
  pthread_cond_t changed;
} Signal;

struct Pool {
  int wanted, size;
  Piece piece;
  const void *job;
  int64_t credit, alone_until;
  atomic_bool is_cancelled, is_ending, is_open;
  Signal round, at_work;
  Member members[];
};

static void create_signal(Signal *signal) {
  pthread_mutex_init(&signal->lock, NULL);
  pthread_cond_init(&signal->changed, NULL);
}

static void destroy_signal(Signal *signal) {
  pthread_cond_destroy(&signal->changed);
  pthread_mutex_destroy(&signal->lock);
}

static void await_change(Signal *signal, unsigned seen) {
  for (const int64_t end = nanoseconds_now() + SPIN_NANOSECONDS; nanoseconds_now() < end;) {
    for (int poll = 0; poll < 16; poll++) {
      if (signal->value != seen) return;
      RELAX();
    }
  }
  pthread_mutex_lock(&signal->lock);
  signal->sleepers++;
  while (signal->value == seen) pthread_cond_wait(&signal->changed, &signal->lock);
  signal->sleepers--;
  pthread_mutex_unlock(&signal->lock);
}

static void change(Signal *signal, int by) {
  signal->value += (unsigned)by;
  if (!signal->sleepers) return;
  pthread_mutex_lock(&signal->lock); /* a sleeper has then either seen the value or begun to wait */
  pthread_mutex_unlock(&signal->lock);
  pthread_cond_broadcast(&signal->changed);
}

/* Returns how many it took. */
static ptrdiff_t take_pieces(Worker *self) {
  Pool *pool = self->pool;
  ptrdiff_t taken = 0;
  for (int turn = 0; turn < pool->size; turn++) {
    Member *owner = &pool->members[(self->index + turn) % pool->size];
    for (ptrdiff_t index; !pool->is_cancelled && (index = owner->next++) < owner->end; taken++) {
      pool->piece(pool->job, index, self);
    }
  }
  return taken;
}

static void *work(void *worker) {
  Pool *pool = ((Worker *)worker)->pool;
  flush_denormals();
  for (;;) {
    const unsigned seen = pool->round.value;
    if (pool->is_ending) return NULL;
    /* A thread that comes late finds the job closed, so the caller never waits for one to wake up. */
    change(&pool->at_work, 1);
    if (pool->is_open) take_pieces(worker);
    change(&pool->at_work, -1);
    await_change(&pool->round, seen);
  }
}

static void start_threads(Pool *pool) {
  sigset_t all, before;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &before); /* signals are the host's business */
  while (pool->size < pool->wanted) {
    Member *member = &pool->members[pool->size];
    if (pthread_create(&member->thread, NULL, work, &member->worker)) break;
    pool->size++;
  }
  pool->wanted = pool->size;
  pthread_sigmask(SIG_SETMASK, &before, NULL);
}

Pool *pool_create(int threads) {
  threads = threads < 1 ? 1 : threads > MAX_THREADS ? MAX_THREADS : threads;
  Pool *pool;
  if (posix_memalign((void **)&pool, 128, sizeof(Pool) + (size_t)threads * sizeof(Member))) return NULL;
  memset(pool, 0, sizeof(Pool));
  pool->wanted = threads;
  pool->size = 1;
  pool->credit = FIRST_CREDIT_NANOSECONDS;
  for (int index = 0; index < threads; index++) {
    Worker *worker = &pool->members[index].worker;
    worker->pool = pool, worker->index = index, worker->is_in_job = index > 0;
  }
  create_signal(&pool->round);
  create_signal(&pool->at_work);
  return pool;
}

void pool_destroy(Pool *pool) {
  pool->is_ending = true;
  change(&pool->round, 1);
  for (int index = 1; index < pool->size; index++) pthread_join(pool->members[index].thread, NULL);
  destroy_signal(&pool->round);
  destroy_signal(&pool->at_work);
  free(pool);
}

Worker *pool_caller(Pool *pool) { return &pool->members[0].worker; }

int pool_width(const Worker *self) { return self->is_in_job ? 1 : self->pool->wanted; }

/* On a busy device a thread may lose its core in the middle of a piece, and the caller must wait for it. Once
 * the waits outweigh the help, the caller works alone for long enough to make that loss a small part of the time. */
static void weigh_help(Pool *pool, int64_t saved, int64_t waited, int64_t now) {
  pool->credit += saved - waited;
  if (pool->credit > MOST_CREDIT_NANOSECONDS) pool->credit = MOST_CREDIT_NANOSECONDS;
  if (pool->credit >= 0) return;
  pool->alone_until = now + (FIRST_CREDIT_NANOSECONDS - pool->credit) * SOLITUDE_PER_LOSS;
  pool->credit = FIRST_CREDIT_NANOSECONDS;
}

void pool_run(Worker *self, Piece piece, const void *job, ptrdiff_t count, double nanoseconds) {
  Pool *pool = self->pool;
  const bool is_worth_sharing = count > 1 && pool_width(self) > 1 && nanoseconds >= WORTH_SHARING_NANOSECONDS;
  const int64_t started = is_worth_sharing ? nanoseconds_now() : 0;
  if (!is_worth_sharing || started < pool->alone_until) {
    for (ptrdiff_t index = 0; index < count && !pool->is_cancelled; index++) piece(job, index, self);
    return;
  }
  if (pool->size < pool->wanted) start_threads(pool);
  pool->piece = piece;
  pool->job = job;
  for (int index = 0; index < pool->size; index++) {
    pool->members[index].next = count * index / pool->size;
    pool->members[index].end = count * (index + 1) / pool->size;
  }
  pool->is_open = self->is_in_job = true;
  change(&pool->round, 1);
  const ptrdiff_t own = take_pieces(self);
  pool->is_open = self->is_in_job = false;
  const int64_t finished = nanoseconds_now();
  for (unsigned others; (others = pool->at_work.value);) await_change(&pool->at_work, others);
  const int64_t now = nanoseconds_now();
  /* The caller's own pieces seem slow if it lost its core, so the others count for no more than it does. */
  const double others_share = own * pool->size > count ? (double)(count - own) / own : pool->size - 1;
  weigh_help(pool, (int64_t)(others_share * (finished - started)), now - finished, now);
}

void pool_cancel(Pool *pool) { pool->is_cancelled = true; }

bool pool_is_cancelled(Pool *pool) { return pool->is_cancelled; }
