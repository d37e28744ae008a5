/* What the files that talk to Python share. */
#pragma once

#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include "machine.h"

/* A stretch of memory that instructions address. SHARED and PRIVATE are in the machine's arena. */
typedef struct {
  ptrdiff_t size, alignment;
  bool is_written;
} Slot;

typedef struct {
  const char *name, *types; /* the types of the result and of the three inputs */
} OperationInfo;

extern const OperationInfo operation_infos[];
extern const int operation_count;

/* Returns false, with an exception set, unless every access that it can make, in any repeat, lies inside its slot.
 * The instruction points into `description`, which must outlive it. */
bool read_instruction(PyObject *description, int repeats, Slot *slots, ptrdiff_t slot_count, Instruction *);

typedef struct {
  PyObject_HEAD
  const Kernels *kernels;
  Pool *pool;
  char *arena;
  ptrdiff_t arena_size;
  bool is_busy;
} Machine;

/* Makes the arena at least this large. Returns false with an exception set. */
bool reserve_arena(Machine *, ptrdiff_t size);

extern PyTypeObject machine_type, program_type;

PyObject *parse_examples(PyObject *module, PyObject *arguments);
PyObject *limit_arrays(PyObject *module, PyObject *bytes);
PyObject *fill_random_words(PyObject *module, PyObject *arguments);
