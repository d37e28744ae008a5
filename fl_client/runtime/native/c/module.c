/* The module, and Machine: one run's threads and arena. _machine.pyi describes the interface. */
#include "module.h"

#include <sys/mman.h>

static const Kernels *usable_kernels[3]; /* the fastest last */
static int usable_count;

static void find_usable_kernels(void) {
  usable_count = 0;
  usable_kernels[usable_count++] = &baseline_kernels;
#if defined(__x86_64__)
  if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma")) return;
  usable_kernels[usable_count++] = &avx2_kernels;
  if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq") &&
      __builtin_cpu_supports("avx512vl")) {
    usable_kernels[usable_count++] = &avx512_kernels;
  }
#endif
}

static PyObject *machine_new(PyTypeObject *type, PyObject *arguments, PyObject *Py_UNUSED(keywords)) {
  int threads, chosen = 0;
  const char *name;
  if (!PyArg_ParseTuple(arguments, "is", &threads, &name)) return NULL;
  while (chosen < usable_count && strcmp(name, usable_kernels[chosen]->name)) chosen++;
  if (chosen == usable_count) return PyErr_Format(PyExc_ValueError, "this processor has no instruction set %s", name);
  Machine *self = (Machine *)type->tp_alloc(type, 0);
  if (!self) return NULL;
  self->kernels = usable_kernels[chosen];
  if ((self->pool = pool_create(threads))) return (PyObject *)self;
  Py_DECREF(self);
  return PyErr_NoMemory();
}

static void free_arena(Machine *self) {
  if (self->arena) munmap(self->arena, (size_t)self->arena_size);
  self->arena = NULL;
  self->arena_size = 0;
}

/* Mapped, so that the system gets it back when the run ends, and in huge pages, which are far quicker to touch. */
bool reserve_arena(Machine *self, ptrdiff_t size) {
  if (size <= self->arena_size) return true;
  free_arena(self);
  void *arena = mmap(NULL, (size_t)size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (arena == MAP_FAILED) return PyErr_NoMemory();
#ifdef MADV_HUGEPAGE
  madvise(arena, (size_t)size, MADV_HUGEPAGE);
#endif
  self->arena = arena;
  self->arena_size = size;
  return true;
}

static void machine_free(Machine *self) {
  if (self->pool) pool_destroy(self->pool);
  free_arena(self);
  Py_TYPE(self)->tp_free(self);
}

static PyObject *machine_cancel(Machine *self, PyObject *Py_UNUSED(nothing)) {
  pool_cancel(self->pool);
  Py_RETURN_NONE;
}

static PyObject *machine_free_arena(Machine *self, PyObject *Py_UNUSED(nothing)) {
  if (!self->is_busy) free_arena(self);
  Py_RETURN_NONE;
}

static PyObject *machine_release(Machine *self, PyObject *Py_UNUSED(nothing)) {
  if (self->is_busy) return PyErr_Format(PyExc_RuntimeError, "the machine is in use");
  Pool *idle = pool_create(1);
  if (!idle) return PyErr_NoMemory();
  pool_destroy(self->pool);
  free_arena(self);
  self->pool = idle;
  Py_RETURN_NONE;
}

static PyMethodDef machine_methods[] = {
    {"cancel", (PyCFunction)machine_cancel, METH_NOARGS, NULL},
    {"free_arena", (PyCFunction)machine_free_arena, METH_NOARGS, NULL},
    {"release", (PyCFunction)machine_release, METH_NOARGS, NULL},
    {0},
};

PyTypeObject machine_type = {
    PyVarObject_HEAD_INIT(NULL, 0)
    .tp_name = "fl_client.runtime.native._machine.Machine",
    .tp_basicsize = sizeof(Machine),
    .tp_flags = Py_TPFLAGS_DEFAULT,
    .tp_new = machine_new,
    .tp_dealloc = (destructor)machine_free,
    .tp_methods = machine_methods,
};

static PyObject *describe_operation(int index) {
  return Py_BuildValue("ss", operation_infos[index].name, operation_infos[index].types);
}

static PyObject *name_instruction_set(int index) { return PyUnicode_FromString(usable_kernels[index]->name); }

static bool add_tuple(PyObject *module, const char *name, int count, PyObject *(*make)(int)) {
  PyObject *tuple = PyTuple_New(count);
  for (int index = 0; tuple && index < count; index++) {
    PyObject *item = make(index);
    PyTuple_SET_ITEM(tuple, index, item);
    if (!item) Py_CLEAR(tuple);
  }
  const bool is_added = PyModule_AddObjectRef(module, name, tuple) == 0;
  Py_XDECREF(tuple);
  return is_added;
}

static PyMethodDef functions[] = {
    {"parse_examples", parse_examples, METH_VARARGS, NULL},
    {"limit_arrays", limit_arrays, METH_O, NULL},
    {"fill_random_words", fill_random_words, METH_VARARGS, NULL},
    {0},
};

static struct PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "_machine", .m_size = -1, .m_methods = functions};

PyMODINIT_FUNC PyInit__machine(void) {
  find_usable_kernels();
  PyObject *module = PyModule_Create(&definition);
  if (module && (PyModule_AddType(module, &machine_type) || PyModule_AddType(module, &program_type) ||
                 !add_tuple(module, "OPERATIONS", operation_count, describe_operation) ||
                 !add_tuple(module, "INSTRUCTION_SETS", usable_count, name_instruction_set))) {
    Py_CLEAR(module);
  }
  return module;
}
