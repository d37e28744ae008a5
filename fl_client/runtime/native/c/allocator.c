/* A NumPy allocator that refuses any array above a size, and otherwise passes on to the one before it.
 * NumPy keeps its allocator in a context variable, so the host's own arrays are not affected. */
#include "module.h"

#define NPY_NO_DEPRECATED_API NPY_2_0_API_VERSION
#define NPY_TARGET_VERSION NPY_2_0_API_VERSION
#include <numpy/arrayobject.h>

#define CAPSULE_NAME "mem_handler"

typedef struct {
  PyDataMem_Handler handler;
  PyObject *previous;
  PyDataMemAllocator *inner;
  size_t limit;
} Limited;

static void *limited_malloc(void *context, size_t size) {
  const Limited *self = context;
  return size > self->limit ? NULL : self->inner->malloc(self->inner->ctx, size);
}

static void *limited_calloc(void *context, size_t count, size_t size) {
  const Limited *self = context;
  return size && count > self->limit / size ? NULL : self->inner->calloc(self->inner->ctx, count, size);
}

static void *limited_realloc(void *context, void *memory, size_t size) {
  const Limited *self = context;
  return size > self->limit ? NULL : self->inner->realloc(self->inner->ctx, memory, size);
}

static void limited_free(void *context, void *memory, size_t size) {
  const Limited *self = context;
  self->inner->free(self->inner->ctx, memory, size);
}

/* Each array holds the capsule, so this runs after the last of them is freed. */
static void destroy(PyObject *capsule) {
  Limited *self = PyCapsule_GetPointer(capsule, CAPSULE_NAME);
  Py_DECREF(self->previous);
  free(self);
}

PyObject *limit_arrays(PyObject *Py_UNUSED(module), PyObject *bytes) {
  const size_t limit = PyLong_AsSize_t(bytes);
  if (PyErr_Occurred() || PyArray_ImportNumPyAPI() < 0) return NULL;
  PyObject *previous = PyDataMem_GetHandler();
  PyDataMem_Handler *inner = previous ? PyCapsule_GetPointer(previous, CAPSULE_NAME) : NULL;
  Limited *self = inner ? malloc(sizeof(Limited)) : NULL;
  PyObject *capsule = self ? PyCapsule_New(self, CAPSULE_NAME, destroy) : NULL;
  if (!capsule) {
    Py_XDECREF(previous);
    free(self);
    return PyErr_Occurred() ? NULL : PyErr_NoMemory();
  }
  *self = (Limited){
      {"fl_client", 1, {self, limited_malloc, limited_calloc, limited_realloc, limited_free}},
      previous, &inner->allocator, limit,
  };
  PyObject *replaced = PyDataMem_SetHandler(capsule);
  Py_DECREF(capsule);
  return replaced;
}
