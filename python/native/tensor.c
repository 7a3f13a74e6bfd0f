/* Reads and checks tensors. Each attribute costs about 0.1 us, so tensor_read reads only five. */
#include "python/native/native.h"

static PyObject *get_device, *is_contiguous, *data_ptr, *dtype, *shape, *element_size, *is_conj;

bool tensor_setup(void) {
#define INTERN(name) ((name) = PyUnicode_InternFromString(#name))
  return INTERN(get_device) && INTERN(is_contiguous) && INTERN(data_ptr) && INTERN(dtype) && INTERN(shape) &&
         INTERN(element_size) && INTERN(is_conj);
#undef INTERN
}

/* Calls a method that returns an integer or a bool. */
static bool ask(PyObject *object, PyObject *method, long *answer) {
  PyObject *result = PyObject_CallMethodObjArgs(object, method, NULL);
  if (!result) return false;
  *answer = PyLong_AsLong(result);
  Py_DECREF(result);
  return *answer != -1 || !PyErr_Occurred();
}

/* Raises "NAME has ATTRIBUTE VALUE, but REST", where `format` makes REST. */
static bool refuse(const tensor *self, const char *attribute, const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  PyObject *rest = PyUnicode_FromFormatV(format, arguments);
  va_end(arguments);
  PyObject *value = rest ? PyObject_GetAttrString(self->object, attribute) : NULL;
  if (value) raise_error(ARX_ERROR_ARGUMENT, "%s has %s %S, but %U", self->name, attribute, value, rest);
  Py_XDECREF(value);
  Py_XDECREF(rest);
  return false;
}

static bool read_device(const handle *owner, const tensor *self) {
  long device;
  if (ask(self->object, get_device, &device))
    return device == owner->device || refuse(self, "device", "must be on cuda:%ld", owner->device);
  if (!PyErr_ExceptionMatches(PyExc_AttributeError)) return false;
  PyErr_Clear();
  return raise_error(ARX_ERROR_ARGUMENT, "%s must be a tensor, not %R", self->name, Py_TYPE(self->object));
}

static bool read_kind(const handle *owner, unsigned kinds, tensor *self) {
  static const char *const names[] = {"bfloat16", "float16", "float32", "int32", "uint8", "float8_e4m3fn"};
  PyObject *found = PyObject_GetAttr(self->object, dtype);
  if (!found) return false;
  self->kind = KIND_BF16;
  while (self->kind < KIND_OTHER && PyTuple_GetItem(owner->dtypes, self->kind) != found) self->kind++;
  Py_DECREF(found);
  if (kinds & ONLY(self->kind)) return true;
  char wanted[96] = "";
  for (int kind = 0, used = 0; kind < KIND_OTHER; kind++)
    if (kinds & ONLY(kind))
      used += snprintf(wanted + used, sizeof wanted - (size_t)used, "%s%s", used ? " or " : "", names[kind]);
  return refuse(self, "dtype", "must be %s", wanted);
}

static bool read_shape(tensor *self) {
  PyObject *sizes = PyObject_GetAttr(self->object, shape);
  if (!sizes) return false;
  Py_ssize_t dimensions = PyTuple_Size(sizes);
  self->dimensions = (size_t)dimensions;
  self->count = self->first = self->columns = 1;
  for (Py_ssize_t i = 0; i < dimensions; i++) {
    self->columns = PyLong_AsSize_t(PyTuple_GetItem(sizes, i));
    self->count *= self->columns;
    if (!i) self->first = self->columns;
  }
  Py_DECREF(sizes);
  return !PyErr_Occurred();
}

bool tensor_read(const handle *self, PyObject *object, const char *name, unsigned kinds, tensor *out) {
  *out = (tensor){.object = object, .name = name};
  long contiguous, address;
  if (!read_device(self, out) || !read_kind(self, kinds, out) || !read_shape(out) ||
      !ask(object, is_contiguous, &contiguous))
    return false;
  if (!contiguous)
    return raise_error(ARX_ERROR_ARGUMENT, "%s is not contiguous; pass it through .contiguous()", name);
  if (!ask(object, data_ptr, &address)) return false;
  out->data = (void *)address;
  return true;
}

bool tensor_has_count(const tensor *self, size_t count) {
  return self->count == count || refuse(self, "shape", "must have %zu elements", count);
}

bool tensor_has_rows(const tensor *self, size_t rows, size_t columns) {
  return (self->columns == columns && self->count == rows * columns) ||
         refuse(self, "shape", "must have %zu rows of %zu", rows, columns);
}

bool tensor_is_matrix(const tensor *self, size_t *rows) {
  if (self->dimensions != 2 || !self->columns)
    return refuse(self, "shape", "must have two dimensions, and at least one column");
  *rows = self->count / self->columns;
  return true;
}

bool tensor_divides(const tensor *self, size_t ranks) {
  return self->first % ranks == 0 || refuse(self, "shape", "its rows must divide by %zu ranks", ranks);
}

/* Raises for a conjugate view: PyTorch conjugates a complex tensor by setting a flag, not by changing
 * bytes. */
static bool is_plain(const tensor *self) {
  long lazy = 0;
  if (self->kind == KIND_OTHER && !ask(self->object, is_conj, &lazy)) return false;
  return !lazy || raise_error(ARX_ERROR_ARGUMENT, "%s is a conjugate view; call .resolve_conj()", self->name);
}

bool tensor_share_dtype(const tensor *a, const tensor *b, size_t *element_bytes) {
  PyObject *first = PyObject_GetAttr(a->object, dtype);
  PyObject *second = first ? PyObject_GetAttr(b->object, dtype) : NULL;
  long bytes = 0;
  bool ok = second && (first == second || refuse(b, "dtype", "%s has %S", a->name, first)) && is_plain(a) &&
            is_plain(b) && ask(a->object, element_size, &bytes);
  Py_XDECREF(second);
  Py_XDECREF(first);
  *element_bytes = (size_t)bytes;
  return ok;
}
