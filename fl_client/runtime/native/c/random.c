/* Philox 4x32-10, the twin of kernels/philox.py. */
#include "module.h"

static void fill(uint32_t *words, Py_ssize_t blocks, uint64_t key, uint64_t low, uint64_t high) {
  for (Py_ssize_t block = 0; block < blocks; block++, high += !++low) {
    uint32_t a = (uint32_t)low, b = (uint32_t)(low >> 32), c = (uint32_t)high, d = (uint32_t)(high >> 32);
    uint32_t key0 = (uint32_t)key, key1 = (uint32_t)(key >> 32);
    for (int round = 0; round < 10; round++, key0 += 0x9E3779B9, key1 += 0xBB67AE85) {
      const uint64_t first = (uint64_t)a * 0xD2511F53, second = (uint64_t)c * 0xCD9E8D57;
      a = (uint32_t)(second >> 32) ^ b ^ key0;
      b = (uint32_t)second;
      c = (uint32_t)(first >> 32) ^ d ^ key1;
      d = (uint32_t)first;
    }
    memcpy(words + 4 * block, (uint32_t[]){a, b, c, d}, 16);
  }
}

PyObject *fill_random_words(PyObject *Py_UNUSED(module), PyObject *arguments) {
  Py_buffer words;
  unsigned long long key, low, high;
  if (!PyArg_ParseTuple(arguments, "w*KKK", &words, &key, &low, &high)) return NULL;
  Py_BEGIN_ALLOW_THREADS
  fill(words.buf, words.len / 16, key, low, high);
  Py_END_ALLOW_THREADS
  PyBuffer_Release(&words);
  Py_RETURN_NONE;
}
