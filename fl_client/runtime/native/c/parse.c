/* Parses the fixed-length features of tf.Examples straight into arrays.
 *
 * It takes only what ordinary writers write. On anything else, errors included, it gives up, and
 * the Python parser has the last word.
 */
#include "module.h"

enum { FIELD_1 = 0x0a, FIELD_2 = 0x12, FIELD_3 = 0x1a }; /* each with a length */

typedef struct {
  const uint8_t *at, *end;
} Span;

typedef struct {
  const char *key, *fallback; /* the default's bytes */
  Py_ssize_t key_size, fallback_size, count;
  int tag;          /* of the Feature's list: 1 for bytes, 2 for floats, 3 for int64 */
  PyObject *output; /* for bytes a list, with room for every value */
  Py_buffer view;
  Span found;
  Py_ssize_t guess; /* of the feature that comes at this position; examples tend to agree on their order */
} Feature;

static bool read_varint(Span *span, uint64_t *value) {
  *value = 0;
  for (int shift = 0; shift < 64 && span->at < span->end; shift += 7) {
    const uint8_t byte = *span->at++;
    *value |= (uint64_t)(byte & 0x7f) << shift;
    if (byte < 0x80) return true;
  }
  return false;
}

static bool read_field(Span *span, int tag, Span *field) {
  uint64_t size;
  if (span->at == span->end || *span->at++ != tag || !read_varint(span, &size)) return false;
  if (size > (uint64_t)(span->end - span->at)) return false;
  *field = (Span){span->at, span->at + size};
  span->at += size;
  return true;
}

static bool read_only_field(Span span, int tag, Span *field) { return read_field(&span, tag, field) && span.at == span.end; }

static bool has_key(const Feature *feature, Span key) {
  return feature->key_size == key.end - key.at && !memcmp(feature->key, key.at, (size_t)feature->key_size);
}

/* Protobuf refuses an example with any other key, even one that nothing reads. */
static bool is_utf8(Span key) {
  const uint8_t *at = key.at;
  while (at < key.end && *at < 0x80) at++;
  if (at == key.end) return true;
  PyObject *text = PyUnicode_DecodeUTF8((const char *)at, key.end - at, NULL);
  if (!text) {
    PyErr_Clear();
    return false;
  }
  Py_DECREF(text);
  return true;
}

static bool find_features(Span example, Feature *features, Py_ssize_t count) {
  Span entries = example, entry, key, value;
  if (example.at < example.end && !read_only_field(example, FIELD_1, &entries)) return false;
  for (Py_ssize_t index = 0; index < count; index++) features[index].found = (Span){0};
  for (Py_ssize_t position = 0; entries.at < entries.end; position++) {
    if (!read_field(&entries, FIELD_1, &entry) || !read_field(&entry, FIELD_1, &key)) return false;
    if (!read_only_field(entry, FIELD_2, &value)) return false;
    Py_ssize_t *guess = &features[position % count].guess, index = *guess;
    if (!has_key(&features[index], key)) {
      for (index = 0; index < count && !has_key(&features[index], key);) index++;
    }
    if (index < count) {
      features[*guess = index].found = value;
    } else if (!is_utf8(key)) {
      return false;
    }
  }
  return true;
}

static bool read_strings(Span list, const Feature *feature, Py_ssize_t row) {
  for (Py_ssize_t index = 0; index < feature->count; index++) {
    Span value;
    if (!read_field(&list, FIELD_1, &value)) return false;
    PyObject *bytes = PyBytes_FromStringAndSize((const char *)value.at, value.end - value.at);
    if (!bytes || PyList_SetItem(feature->output, row * feature->count + index, bytes)) return false;
  }
  return list.at == list.end;
}

static bool read_values(const Feature *feature, Py_ssize_t row) {
  const Py_ssize_t size = feature->count * (feature->tag == FIELD_2 ? 4 : 8);
  Span list, packed;
  if (feature->tag == FIELD_1) return read_only_field(feature->found, FIELD_1, &list) && read_strings(list, feature, row);
  char *out = (char *)feature->view.buf + row * size;
  if (feature->found.at == feature->found.end) {
    return feature->fallback_size == size && memcpy(out, feature->fallback, (size_t)size);
  }
  if (!read_only_field(feature->found, feature->tag, &list) || !read_only_field(list, FIELD_1, &packed)) return false;
  if (feature->tag == FIELD_2) return packed.end - packed.at == size && memcpy(out, packed.at, (size_t)size);
  for (Py_ssize_t index = 0; index < feature->count; index++) {
    uint64_t value;
    if (!read_varint(&packed, &value)) return false;
    memcpy(out + 8 * index, &value, 8);
  }
  return packed.at == packed.end;
}

static bool read_request(PyObject *request, PyObject *output, Py_ssize_t rows, Feature *feature) {
  int count, type;
  if (!PyArg_Parse(request, "(y#Ciy#)", &feature->key, &feature->key_size, &type, &count, &feature->fallback,
                   &feature->fallback_size)) {
    return false;
  }
  feature->count = count;
  feature->tag = type == 'f' ? FIELD_2 : type == 'i' ? FIELD_3 : FIELD_1;
  feature->output = output;
  Py_ssize_t room = PyList_Check(output) ? PyList_GET_SIZE(output) : -1;
  if (feature->tag != FIELD_1) {
    if (PyObject_GetBuffer(output, &feature->view, PyBUF_WRITABLE) < 0) return false;
    room = feature->view.len / (feature->tag == FIELD_2 ? 4 : 8);
  }
  if (count > 0 && rows <= INT32_MAX && room == rows * count) return true;
  PyErr_SetString(PyExc_ValueError, "an output does not have the size of its feature");
  return false;
}

PyObject *parse_examples(PyObject *Py_UNUSED(module), PyObject *arguments) {
  PyObject *examples, *requests, *outputs;
  PyTypeObject *tuple = &PyTuple_Type;
  if (!PyArg_ParseTuple(arguments, "O!O!O!", tuple, &examples, tuple, &requests, tuple, &outputs)) return NULL;
  const Py_ssize_t rows = PyTuple_GET_SIZE(examples), count = PyTuple_GET_SIZE(requests);
  if (!count || count != PyTuple_GET_SIZE(outputs)) return PyErr_Format(PyExc_ValueError, "each feature needs an output");
  Feature *features = PyMem_Calloc((size_t)count, sizeof(Feature));
  if (!features) return PyErr_NoMemory();

  bool is_parsed = PY_LITTLE_ENDIAN;
  for (Py_ssize_t index = 0; is_parsed && index < count; index++) {
    PyObject *request = PyTuple_GET_ITEM(requests, index);
    is_parsed = PyTuple_Check(request) && read_request(request, PyTuple_GET_ITEM(outputs, index), rows, &features[index]);
  }
  for (Py_ssize_t row = 0; is_parsed && row < rows; row++) {
    PyObject *example = PyTuple_GET_ITEM(examples, row);
    if (!(is_parsed = PyBytes_Check(example))) break;
    const uint8_t *start = (const uint8_t *)PyBytes_AS_STRING(example);
    is_parsed = find_features((Span){start, start + PyBytes_GET_SIZE(example)}, features, count);
    for (Py_ssize_t index = 0; is_parsed && index < count; index++) is_parsed = read_values(&features[index], row);
  }

  for (Py_ssize_t index = 0; index < count; index++) PyBuffer_Release(&features[index].view);
  PyMem_Free(features);
  return PyErr_Occurred() ? NULL : PyBool_FromLong(is_parsed);
}
