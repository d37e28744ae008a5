/* Reads instructions from Python tuples, and checks them, so that the kernels need not. */
#include "module.h"
#include "operations.h"

#define DESCRIBE(name, R, X, Y, Z, expression) {#name, #R #X #Y #Z},
const OperationInfo operation_infos[] = {OPERATIONS(DESCRIBE)};
const int operation_count = sizeof operation_infos / sizeof *operation_infos;
const float lowest_exponent = -87.5f, highest_exponent = 89;

/* For each operand, the axes that it has, and in capitals if it is written. `*` is a width of its own. */
static const char *const layouts[KIND_COUNT][5] = {
    [CONTRACT] = {"BR-W", "brd-", "b-dw"},      [FOLD] = {"-R-W", "-rdw", "-rdw"},
    [REDUCE] = {"-R--", "-rdw", "-rdw"},        [ROUTE] = {"BRDW", "brdw", "br-w", "br-w"},
    [GATHER] = {"b--*", "BR-W", "-r--"},        [SCATTER] = {"B--*", "br-w", "-r--"},
};

static bool refuse(const char *problem) {
  PyErr_Format(PyExc_ValueError, "not a valid instruction: %s", problem);
  return false;
}

static bool read_table(PyObject *bytes, Operand *operand, int axis, int64_t *lowest, int64_t *highest) {
  const int32_t *table = operand->table[axis] = (const int32_t *)PyBytes_AS_STRING(bytes);
  const ptrdiff_t size = operand->size[axis] = PyBytes_GET_SIZE(bytes) / 4;
  if (!size || size > INT32_MAX) return refuse("a table is empty or too long");
  int32_t low = table[0], high = table[0];
  for (ptrdiff_t at = 1; at < size; at++) {
    low = table[at] < low ? table[at] : low;
    high = table[at] > high ? table[at] : high;
  }
  if ((int64_t)high - low > INT32_MAX) return refuse("an operand reaches too far");
  if (axis == ROWS) operand->rows_are_alike = low == high;
  *lowest += low;
  *highest += high;
  return true;
}

static bool read_operand(PyObject *description, int repeats, Slot *slots, ptrdiff_t slot_count, Operand *operand) {
  PyObject *tables[WIDTH];
  int item, advance, width, step;
  if (!PyTuple_Check(description)) return refuse("an operand is no tuple");
  if (!PyArg_ParseTuple(description, "nniiSSSii", &operand->slot, &operand->offset, &item, &advance, &tables[BATCH],
                        &tables[ROWS], &tables[DEPTH], &width, &step)) {
    return false;
  }
  if ((item != 1 && item != 4 && item != 8) || width < 1) return refuse("an operand's item size or width");
  operand->item_size = item;
  operand->size[WIDTH] = width;
  operand->step = width == 1 && operand->slot != TEMPORARY ? 1 : step;
  operand->advance = (ptrdiff_t)advance * item;
  const int64_t along = (int64_t)(width - 1) * step, onward = (int64_t)(repeats - 1) * advance;
  if (llabs(along) > INT32_MAX || llabs(onward) > INT32_MAX) return refuse("an operand reaches too far");
  int64_t lowest = smaller(along, 0) + smaller(onward, 0), highest = larger(along, 0) + larger(onward, 0);
  for (int axis = 0; axis < WIDTH; axis++) {
    if (!read_table(tables[axis], operand, axis, &lowest, &highest)) return false;
  }
  if (operand->slot == TEMPORARY) return true;
  if (operand->slot < 0 || operand->slot >= slot_count) return refuse("there is no such slot");
  Slot *slot = &slots[operand->slot];
  const int64_t first = operand->offset / item;
  if (operand->offset < 0 || operand->offset > slot->size || operand->offset % item || first + lowest < 0 ||
      highest >= slot->size / item - first) {
    return refuse("an operand reaches outside its slot");
  }
  slot->alignment = larger(slot->alignment, item);
  return true;
}

static ptrdiff_t size_of_type(char type) { return type == 'l' ? 8 : type == 'b' || type == 'c' ? 1 : 4; }

static bool read_steps(PyObject *steps, Instruction *map) {
  for (int index = 0; index < map->step_count; index++) {
    Step *step = &map->steps[index];
    int *chosen = step->operands;
    PyObject *description = PyTuple_GET_ITEM(steps, index);
    if (!PyTuple_Check(description)) return refuse("a step is no tuple");
    if (!PyArg_ParseTuple(description, "iii|ii", &step->operation, chosen, chosen + 1, chosen + 2, chosen + 3)) return false;
    if (step->operation < 0 || step->operation >= operation_count) return refuse("there is no such operation");
    for (int at = 0; at < 4; at++) {
      const char type = operation_infos[step->operation].types[at];
      if (type == 'n') {
        chosen[at] = chosen[1];
      } else if (chosen[at] < 0 || chosen[at] >= map->operand_count ||
                 map->operands[chosen[at]].item_size != size_of_type(type)) {
        return refuse("a step's operand is missing or of the wrong type");
      }
    }
    map->operands[chosen[0]].is_written = true;
  }
  return true;
}

static bool check_map(Instruction *map) {
  if (map->variant < 1 || map->variant > MAX_TILE) return refuse("the tile's length");
  map->size[WIDTH] = map->operands[0].size[ROWS] * map->operands[0].size[WIDTH];
  for (const Operand *operand = map->operands; operand < map->operands + map->operand_count; operand++) {
    if (operand->size[ROWS] * operand->size[WIDTH] != map->size[WIDTH]) return refuse("the operands differ in size");
    if (operand->size[BATCH] != 1 || operand->size[DEPTH] != 1) return refuse("an operand has an axis too many");
    if (operand->table[BATCH][0] || operand->table[DEPTH][0]) return refuse("an unused axis has an offset");
  }
  return true;
}

static bool check_layout(Instruction *instruction) {
  const char *const *layout = layouts[instruction->kind];
  const bool is_indexing = instruction->kind == GATHER || instruction->kind == SCATTER;
  if (instruction->operand_count > 4 || !layout[instruction->operand_count - 1] || layout[instruction->operand_count]) {
    return refuse("the number of operands");
  }
  for (int index = 0; index < instruction->operand_count; index++) {
    Operand *operand = &instruction->operands[index];
    for (int axis = 0; axis < AXIS_COUNT; axis++) {
      const char letter = layout[index][axis];
      ptrdiff_t *size = &instruction->size[axis];
      operand->is_written |= letter >= 'A' && letter <= 'Z';
      if (letter == '*') continue;
      if (letter != '-' && !*size) *size = operand->size[axis];
      if (operand->size[axis] != (letter == '-' ? 1 : *size)) return refuse("the operands differ in size");
      if (letter == '-' && axis < WIDTH && operand->table[axis][0]) return refuse("an unused axis has an offset");
    }
    ptrdiff_t item = instruction->kind == GATHER ? instruction->operands[0].item_size : 4;
    if (is_indexing && index == 2) item = larger(operand->item_size, 4);
    const bool is_packable = instruction->kind == CONTRACT && index == 2;
    if (is_packable && operand->item_size == 1) item = 1;
    if (operand->slot == TEMPORARY || operand->item_size != item) return refuse("an operand's type");
    if (operand->step != 1 && !is_packable) return refuse("an operand's step");
  }
  if (instruction->variant < 0 || instruction->variant > (is_indexing ? INT32_MAX : PRODUCTS)) return refuse("the variant");
  if (is_indexing && instruction->variant * instruction->size[WIDTH] != instruction->operands[0].size[WIDTH]) {
    return refuse("the table's size");
  }
  return true;
}

bool read_instruction(PyObject *description, int repeats, Slot *slots, ptrdiff_t slot_count, Instruction *instruction) {
  PyObject *operands, *steps;
  if (!PyTuple_Check(description)) return refuse("it is no tuple");
  if (!PyArg_ParseTuple(description, "inO!O!", &instruction->kind, &instruction->variant, &PyTuple_Type, &operands,
                        &PyTuple_Type, &steps)) {
    return false;
  }
  const ptrdiff_t count = PyTuple_GET_SIZE(operands);
  if (instruction->kind < 0 || instruction->kind >= KIND_COUNT) return refuse("there is no such kind");
  if (count < 1 || count > MAX_OPERANDS || PyTuple_GET_SIZE(steps) > 1 << 16) return refuse("the number of operands or steps");
  instruction->operand_count = (int)count;
  instruction->step_count = (int)PyTuple_GET_SIZE(steps);
  instruction->operands = PyMem_Calloc((size_t)count, sizeof(Operand));
  instruction->steps = PyMem_Calloc((size_t)instruction->step_count + 1, sizeof(Step));
  if (!instruction->operands || !instruction->steps) return PyErr_NoMemory();

  for (ptrdiff_t index = 0; index < count; index++) {
    if (!read_operand(PyTuple_GET_ITEM(operands, index), repeats, slots, slot_count, &instruction->operands[index])) return false;
  }
  if (instruction->kind == MAP ? !read_steps(steps, instruction) || !check_map(instruction) : !check_layout(instruction)) {
    return false;
  }
  for (const Operand *operand = instruction->operands; operand < instruction->operands + count; operand++) {
    if (operand->slot != TEMPORARY) slots[operand->slot].is_written |= operand->is_written;
  }
  return true;
}
