/* Program: blocks of instructions over slots. The slots are SHARED, PRIVATE, the constants, the inputs
 * and the new arrays, in that order. A program holds no state, so threads may share it. */
#include "module.h"

#include <stdatomic.h>

typedef struct {
  PyObject_HEAD
  PyObject *arguments; /* keeps alive all that the fields below point into */
  PyObject *allocate, *allocations, *results, *constants;
  Slot *slots;
  ptrdiff_t slot_count, first_input, first_new;
  Instruction *instructions;
  Block *blocks;
  ptrdiff_t instruction_count, block_count;
} Program;

typedef struct {
  PyObject *owner;
  Py_buffer view;
} Held;

static void program_free(Program *self) {
  for (ptrdiff_t index = 0; self->instructions && index < self->instruction_count; index++) {
    PyMem_Free(self->instructions[index].operands);
    PyMem_Free(self->instructions[index].steps);
  }
  PyMem_Free(self->instructions);
  PyMem_Free(self->blocks);
  PyMem_Free(self->slots);
  Py_XDECREF(self->arguments);
  Py_TYPE(self)->tp_free(self);
}

static bool fail(PyObject *kind, const char *message) {
  if (!PyErr_Occurred()) PyErr_SetString(kind, message);
  return false;
}

/* The blocks must take all the instructions, each once. */
static bool read_blocks(Program *self, PyObject *blocks, PyObject *instructions) {
  ptrdiff_t done = 0;
  for (ptrdiff_t index = 0; index < self->block_count; index++) {
    PyObject *description = PyTuple_GET_ITEM(blocks, index);
    int length, repeats, are_bands;
    if (!PyTuple_Check(description) || !PyArg_ParseTuple(description, "iip", &length, &repeats, &are_bands) || length < 0 ||
        length > self->instruction_count - done || repeats < 1) {
      return fail(PyExc_ValueError, "a block is not valid");
    }
    self->blocks[index] = (Block){done, done + length, repeats, are_bands};
    for (; done < self->blocks[index].end; done++) {
      PyObject *instruction = PyTuple_GET_ITEM(instructions, done);
      if (!read_instruction(instruction, repeats, self->slots, self->slot_count, &self->instructions[done])) return false;
    }
  }
  return done == self->instruction_count || fail(PyExc_ValueError, "an instruction is in no block");
}

static bool program_read(Program *self, PyObject *sizes, PyObject *blocks, PyObject *instructions) {
  self->slot_count = PyTuple_GET_SIZE(sizes);
  self->first_input = FIRST_ARRAY + PyTuple_GET_SIZE(self->constants);
  self->first_new = self->slot_count - PyTuple_GET_SIZE(self->allocations);
  self->instruction_count = PyTuple_GET_SIZE(instructions);
  self->block_count = PyTuple_GET_SIZE(blocks);
  if (self->first_new < self->first_input) return fail(PyExc_ValueError, "there are too few slots");
  self->slots = PyMem_Calloc((size_t)self->slot_count, sizeof(Slot));
  self->instructions = PyMem_Calloc((size_t)self->instruction_count + 1, sizeof(Instruction));
  self->blocks = PyMem_Calloc((size_t)self->block_count + 1, sizeof(Block));
  if (!self->slots || !self->instructions || !self->blocks) return PyErr_NoMemory();
  for (ptrdiff_t index = 0; index < self->slot_count; index++) {
    self->slots[index] = (Slot){.size = PyLong_AsSsize_t(PyTuple_GET_ITEM(sizes, index)), .alignment = 1};
    if (self->slots[index].size < 0) return fail(PyExc_ValueError, "a slot's size is negative");
    if (index < FIRST_ARRAY && (self->slots[index].size % 64 || self->slots[index].size > INT64_C(1) << 48)) {
      return fail(PyExc_ValueError, "the arena's parts must be whole cache lines, and not absurdly many");
    }
  }
  for (ptrdiff_t index = 0; index < PyTuple_GET_SIZE(self->results); index++) {
    const ptrdiff_t slot = PyLong_AsSsize_t(PyTuple_GET_ITEM(self->results, index));
    if (slot < self->first_input || slot >= self->slot_count) return fail(PyExc_ValueError, "a result is in no array");
  }
  return read_blocks(self, blocks, instructions);
}

static PyObject *program_new(PyTypeObject *type, PyObject *arguments, PyObject *Py_UNUSED(keywords)) {
  PyObject *sizes, *blocks, *instructions;
  Program *self = (Program *)type->tp_alloc(type, 0);
  if (!self) return NULL;
  self->arguments = Py_NewRef(arguments);
  PyTypeObject *tuple = &PyTuple_Type;
  if (!PyArg_ParseTuple(arguments, "O!O!OO!O!O!O!", tuple, &sizes, tuple, &self->constants, &self->allocate, tuple,
                        &self->allocations, tuple, &self->results, tuple, &blocks, tuple, &instructions) ||
      !program_read(self, sizes, blocks, instructions)) {
    Py_CLEAR(self);
  }
  return (PyObject *)self;
}

/* False with no exception set means that an array is strided, misaligned or read-only. */
static bool hold_arrays(Program *self, PyObject *const *inputs, Held *held) {
  for (ptrdiff_t index = FIRST_ARRAY; index < self->slot_count; index++) {
    const Slot *slot = &self->slots[index];
    PyObject *owner;
    if (index < self->first_input) {
      owner = Py_NewRef(PyTuple_GET_ITEM(self->constants, index - FIRST_ARRAY));
    } else if (index < self->first_new) {
      owner = Py_NewRef(inputs[index - self->first_input]);
    } else {
      owner = PyObject_CallObject(self->allocate, PyTuple_GET_ITEM(self->allocations, index - self->first_new));
    }
    Py_buffer *view = &held[index].view;
    if (!(held[index].owner = owner) || PyObject_GetBuffer(owner, view, PyBUF_STRIDES) < 0) return false;
    if (view->len != slot->size) return fail(PyExc_ValueError, "an array does not have the size of its slot");
    if (!PyBuffer_IsContiguous(view, 'C') || (uintptr_t)view->buf & (uintptr_t)(slot->alignment - 1) ||
        (slot->is_written && view->readonly)) {
      return false;
    }
  }
  return true;
}

typedef struct {
  const Program *program;
  const Machine *machine;
  const Held *held;
  const Block *block;
  int64_t *nanoseconds;
  atomic_ptrdiff_t *stopped_at;
} Execution;

static char *address_of(const Execution *execution, ptrdiff_t slot, const Worker *worker) {
  const Slot *slots = execution->program->slots;
  if (slot >= FIRST_ARRAY) return execution->held[slot].view.buf;
  return execution->machine->arena + (slot == PRIVATE ? slots[SHARED].size + worker->index * slots[PRIVATE].size : 0);
}

/* Runs the block's instructions once. The caller alone takes times, so that they add up to the time that passed. */
static void run_repeat(const void *job, ptrdiff_t repeat, Worker *worker) {
  const Execution *execution = job;
  int64_t *nanoseconds = worker->index ? NULL : execution->nanoseconds;
  for (ptrdiff_t at = execution->block->first; at < execution->block->end && at < *execution->stopped_at; at++) {
    Call call;
    call.instruction = &execution->program->instructions[at];
    call.operands = call.instruction->operands;
    for (int index = 0; index < call.instruction->operand_count; index++) {
      const Operand *operand = &call.operands[index];
      if (operand->slot == TEMPORARY) continue;
      call.base[index] = address_of(execution, operand->slot, worker) + operand->offset + repeat * operand->advance;
    }
    const int64_t started = nanoseconds ? nanoseconds_now() : 0;
    if (!execution->machine->kernels->run[call.instruction->kind](&call, worker) || pool_is_cancelled(worker->pool)) {
      *execution->stopped_at = at;
    }
    if (nanoseconds) nanoseconds[at] += nanoseconds_now() - started;
  }
}

/* Returns the instruction that failed or was cancelled, or else their number. */
static ptrdiff_t execute(const Program *self, Machine *machine, const Held *held, int64_t *nanoseconds) {
  const unsigned long float_state = flush_denormals();
  atomic_ptrdiff_t stopped_at = self->instruction_count;
  Worker *caller = pool_caller(machine->pool);
  for (const Block *block = self->blocks; block < self->blocks + self->block_count; block++) {
    const Execution execution = {self, machine, held, block, nanoseconds, &stopped_at};
    if (block->are_bands) {
      pool_run(caller, run_repeat, &execution, block->repeats, INFINITY);
      if (pool_is_cancelled(machine->pool)) stopped_at = smaller(stopped_at, block->first);
    } else {
      for (ptrdiff_t repeat = 0; repeat < block->repeats && stopped_at == self->instruction_count; repeat++) {
        run_repeat(&execution, repeat, caller);
      }
    }
  }
  restore_denormals(float_state);
  return stopped_at;
}

static PyObject *results_of(const Program *self, const Held *held) {
  PyObject *results = PyTuple_New(PyTuple_GET_SIZE(self->results));
  for (ptrdiff_t index = 0; results && index < PyTuple_GET_SIZE(results); index++) {
    PyTuple_SET_ITEM(results, index, Py_NewRef(held[PyLong_AsSsize_t(PyTuple_GET_ITEM(self->results, index))].owner));
  }
  return results;
}

static PyObject *program_run(Program *self, PyObject *const *arguments, Py_ssize_t count) {
  if (count != 3 || !Py_IS_TYPE(arguments[0], &machine_type) || !PyTuple_Check(arguments[1]) ||
      PyTuple_GET_SIZE(arguments[1]) != self->first_new - self->first_input) {
    return PyErr_Format(PyExc_TypeError, "it takes a machine, a tuple of all the inputs, and timings or None");
  }
  Machine *machine = (Machine *)arguments[0];
  if (machine->is_busy) return PyErr_Format(PyExc_RuntimeError, "the machine is in use");
  Held *held = PyMem_Calloc((size_t)self->slot_count, sizeof(Held));
  if (!held) return PyErr_NoMemory();
  machine->is_busy = true;

  PyObject *outcome = NULL;
  Py_buffer *timings = &held[0].view;
  bool is_ready = arguments[2] == Py_None ||
                  (PyObject_GetBuffer(arguments[2], timings, PyBUF_WRITABLE) == 0 &&
                   ((timings->len == 8 * self->instruction_count && !((uintptr_t)timings->buf % 8)) ||
                    fail(PyExc_ValueError, "the timings need an int64 for each instruction")));
  if (is_ready && hold_arrays(self, &PyTuple_GET_ITEM(arguments[1], 0), held) &&
      reserve_arena(machine, self->slots[SHARED].size + pool_width(pool_caller(machine->pool)) * self->slots[PRIVATE].size)) {
    ptrdiff_t done;
    Py_BEGIN_ALLOW_THREADS
    done = execute(self, machine, held, timings->buf);
    Py_END_ALLOW_THREADS
    outcome = done < self->instruction_count ? PyLong_FromSsize_t(done) : results_of(self, held);
  } else if (!PyErr_Occurred()) {
    outcome = Py_NewRef(Py_None);
  }

  machine->is_busy = false;
  for (ptrdiff_t index = 0; index < self->slot_count; index++) {
    PyBuffer_Release(&held[index].view);
    Py_XDECREF(held[index].owner);
  }
  PyMem_Free(held);
  return outcome;
}

static PyMethodDef program_methods[] = {
    {"run", (PyCFunction)(void (*)(void))program_run, METH_FASTCALL, NULL},
    {0},
};

PyTypeObject program_type = {
    PyVarObject_HEAD_INIT(NULL, 0)
    .tp_name = "fl_client.runtime.native._machine.Program",
    .tp_basicsize = sizeof(Program),
    .tp_flags = Py_TPFLAGS_DEFAULT,
    .tp_new = program_new,
    .tp_dealloc = (destructor)program_free,
    .tp_methods = program_methods,
};
