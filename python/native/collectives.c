/* The collectives: from tensors to the C API's arguments. arx/_native.pyi lists the parameters. */
#include "python/native/native.h"

enum { SCALE_COLUMNS = 128 };

static bool takes(Py_ssize_t given, Py_ssize_t wanted) {
  if (given != wanted) PyErr_Format(PyExc_TypeError, "takes %zd arguments, not %zd", wanted, given);
  return given == wanted;
}

/* Begins a call: reads the current stream, marks the handle busy and releases the GIL. A launch blocks while
 * the stream's queue is full, and another thread must be able to abort meanwhile. */
static bool begin(handle *self) {
  PyObject *number = PyObject_CallNoArgs(self->current_stream);
  if (!number) return false;
  arx_stream stream = PyLong_AsVoidPtr(number);
  Py_DECREF(number);
  if (PyErr_Occurred() || !handle_is_free(self)) return false;
  self->busy = true;
  self->stream = stream;
  self->thread = PyEval_SaveThread();
  return true;
}

static PyObject *end(handle *self, arx_status status) {
  PyEval_RestoreThread(self->thread);
  self->busy = false;
  return handle_result(self, status);
}

static bool is_text(PyObject *object, const char *text) {
  return PyUnicode_Check(object) && PyUnicode_CompareWithASCIIString(object, text) == 0;
}

static bool read_size(PyObject *number, const char *name, size_t *size) {
  PyObject *index = PyNumber_Index(number);
  if (index) *size = PyLong_AsSize_t(index);
  Py_XDECREF(index);
  if (index && !PyErr_Occurred()) return true;
  PyErr_Clear();
  raise_error(ARX_ERROR_ARGUMENT, "%s is %R, but must be a whole number, 0 or more", name, number);
  return false;
}

static bool read_item(PyObject *sequence, size_t at, const char *name, size_t *size) {
  PyObject *item = PySequence_GetItem(sequence, (Py_ssize_t)at);
  bool ok = item && read_size(item, name, size);
  Py_XDECREF(item);
  return ok;
}

static bool read_ranges(PyObject *starts, PyObject *sizes, arx_range *ranges, size_t *count) {
  Py_ssize_t given = PySequence_Size(starts);
  if (given < 0 || PySequence_Size(sizes) != given) {
    PyErr_Clear();
    raise_error(ARX_ERROR_ARGUMENT, "the prefetch addresses and byte counts must be equally long lists");
    return false;
  }
  *count = given < ARX_MAX_PREFETCH ? (size_t)given : ARX_MAX_PREFETCH;
  for (size_t i = 0, start; i < *count; i++) {
    if (!read_item(starts, i, "a prefetch address", &start) ||
        !read_item(sizes, i, "a prefetch byte count", &ranges[i].bytes))
      return false;
    ranges[i].start = (const void *)start;
  }
  return true;
}

/* The arguments with which all_reduce and reduce_scatter both begin. */
typedef struct sum {
  tensor in, out;
  arx_op op;
} sum;

static bool read_sum(const handle *self, PyObject *const *args, sum *out) {
  out->op = is_text(args[2], "sum") ? ARX_SUM : ARX_AVG;
  return tensor_read(self, args[0], "input", ANY_FLOAT, &out->in) &&
         tensor_read(self, args[1], "out", ONLY(out->in.kind), &out->out) &&
         (out->op == ARX_SUM || is_text(args[2], "avg") ||
          raise_error(ARX_ERROR_ARGUMENT, "op is %R, but must be 'sum' or 'avg'", args[2]));
}

PyObject *call_all_reduce(handle *self, PyObject *const *args, Py_ssize_t count) {
  sum s;
  arx_range ranges[ARX_MAX_PREFETCH];
  size_t range_count;
  if (!takes(count, 5) || !read_sum(self, args, &s) || !tensor_has_count(&s.out, s.in.count) ||
      !read_ranges(args[3], args[4], ranges, &range_count) || !begin(self))
    return NULL;
  return end(
      self, self->api.all_reduce_prefetch(self->comm, s.in.data, s.out.data, s.in.count, (arx_dtype)s.in.kind,
                                          s.op, ranges, range_count, self->stream));
}

PyObject *call_reduce_scatter(handle *self, PyObject *const *args, Py_ssize_t count) {
  sum s;
  if (!takes(count, 3) || !read_sum(self, args, &s) || !tensor_has_count(&s.in, s.out.count * self->world) ||
      !begin(self))
    return NULL;
  return end(self, self->api.reduce_scatter(self->comm, s.in.data, s.out.data, s.out.count,
                                            (arx_dtype)s.in.kind, s.op, self->stream));
}

/* The arguments with which the collectives that only move bytes begin. */
typedef struct move {
  tensor in, out;
  size_t bytes; /* of `in` */
} move;

/* `out` must be `times` as large as `in`. */
static bool read_move(const handle *self, PyObject *const *args, size_t times, move *out) {
  size_t element = 0;
  bool ok = tensor_read(self, args[0], "input", ANY_KIND, &out->in) &&
            tensor_read(self, args[1], "out", ANY_KIND, &out->out) &&
            tensor_share_dtype(&out->in, &out->out, &element) &&
            tensor_has_count(&out->out, out->in.count * times);
  out->bytes = out->in.count * element;
  return ok;
}

/* Like begin, and tells the kernels what the bytes hold, so that they compress only floats. */
static bool begin_move(handle *self, const move *m) {
  if (!begin(self)) return false;
  arx_content content = ONLY(m->in.kind) & ANY_FLOAT ? (arx_content)m->in.kind : ARX_HOLDS_OTHER;
  self->api.comm_set_call_options(self->comm, (arx_call_options){.content = content});
  return true;
}

PyObject *call_all_gather(handle *self, PyObject *const *args, Py_ssize_t count) {
  move m;
  if (!takes(count, 2) || !read_move(self, args, self->world, &m) || !begin_move(self, &m)) return NULL;
  return end(self, self->api.all_gather(self->comm, m.in.data, m.out.data, m.bytes, self->stream));
}

static bool read_root(const handle *self, PyObject *number, size_t *root) {
  return read_size(number, "root", root) &&
         (*root < self->world ||
          raise_error(ARX_ERROR_ARGUMENT, "root is %zu, but must be a rank from 0 to %zu", *root,
                      self->world - 1));
}

PyObject *call_broadcast(handle *self, PyObject *const *args, Py_ssize_t count) {
  move m;
  size_t root;
  if (!takes(count, 3) || !read_move(self, args, 1, &m) || !read_root(self, args[2], &root) ||
      !begin_move(self, &m))
    return NULL;
  return end(self, self->api.broadcast(self->comm, m.in.data, m.out.data, m.bytes, (int)root, self->stream));
}

PyObject *call_all_to_all(handle *self, PyObject *const *args, Py_ssize_t count) {
  move m;
  if (!takes(count, 2) || !read_move(self, args, 1, &m) || !tensor_divides(&m.in, self->world) ||
      !begin_move(self, &m))
    return NULL;
  return end(self,
             self->api.all_to_all(self->comm, m.in.data, m.out.data, m.bytes / self->world, self->stream));
}

static bool read_experts(const handle *self, PyObject *rows, PyObject *factors, arx_moe *moe) {
  tensor experts, scales = {0};
  bool fp8 = factors != Py_None;
  if (!tensor_read(self, rows, fp8 ? "experts (with scales)" : "experts (without scales)",
                   fp8 ? ONLY(KIND_UINT8) | ONLY(KIND_E4M3) : ONLY(KIND_BF16), &experts) ||
      !tensor_is_matrix(&experts, &moe->expert_rows))
    return false;
  moe->experts = experts.data;
  moe->hidden = experts.columns;
  if (fp8 && moe->hidden % SCALE_COLUMNS)
    return raise_error(ARX_ERROR_ARGUMENT, "FP8 experts have %zu columns, but must have a multiple of %d",
                       moe->hidden, SCALE_COLUMNS);
  if (fp8 && (!tensor_read(self, factors, "scales", ONLY(KIND_FP32), &scales) ||
              !tensor_has_rows(&scales, moe->expert_rows, moe->hidden / SCALE_COLUMNS)))
    return false;
  moe->scales = scales.data;
  return true;
}

static bool read_tokens(const handle *self, PyObject *const *args, arx_moe *moe) {
  tensor pos, weights, shared;
  if (!tensor_read(self, args[0], "pos", ONLY(KIND_INT32), &pos) ||
      !tensor_read(self, args[1], "weights", ONLY(KIND_FP32), &weights) ||
      !tensor_read(self, args[2], "shared", ONLY(KIND_BF16), &shared) ||
      !tensor_is_matrix(&weights, &moe->tokens) || !tensor_has_count(&pos, weights.count) ||
      !tensor_has_rows(&shared, moe->tokens, moe->hidden))
    return false;
  moe->pos = pos.data;
  moe->weights = weights.data;
  moe->shared = shared.data;
  moe->topk = weights.columns;
  return true;
}

PyObject *call_moe_finalize(handle *self, PyObject *const *args, Py_ssize_t count) {
  arx_moe moe = {0};
  tensor out;
  if (!takes(count, 8) || !read_experts(self, args[0], args[1], &moe) || !read_tokens(self, args + 2, &moe) ||
      !read_size(args[5], "padded_tokens", &moe.padded_tokens))
    return NULL;
  bool scatter = PyObject_IsTrue(args[7]) > 0;
  size_t parts = scatter ? self->world : 1;
  if (moe.padded_tokens < moe.tokens || moe.padded_tokens % parts) {
    raise_error(ARX_ERROR_ARGUMENT, "padded_tokens is %zu, but must be at least %zu and a multiple of %zu",
                moe.padded_tokens, moe.tokens, parts);
    return NULL;
  }
  if (!tensor_read(self, args[6], "out", ONLY(KIND_BF16), &out) ||
      !tensor_has_rows(&out, moe.padded_tokens / parts, moe.hidden) || !begin(self))
    return NULL;
  return end(self, (scatter ? self->api.moe_finalize_reduce_scatter : self->api.moe_finalize)(
                       self->comm, &moe, out.data, self->stream));
}

PyObject *call_rms_norm(handle *self, PyObject *const *args, Py_ssize_t count) {
  static const char *const names[] = {"residual", "out", "residual_out"};
  tensor in, weight, alike[3];
  if (!takes(count, 6) || !tensor_read(self, args[0], "input", ANY_FLOAT, &in) ||
      !tensor_read(self, args[1], "weight", ONLY(in.kind), &weight) || !tensor_has_count(&weight, in.columns))
    return NULL;
  size_t rows = in.columns ? in.count / in.columns : 0;
  for (int i = 0; i < 3; i++)
    if (!tensor_read(self, args[3 + i], names[i], ONLY(in.kind), &alike[i]) ||
        !tensor_has_rows(&alike[i], rows, in.columns))
      return NULL;
  arx_norm norm = {.in = in.data,
                   .residual = alike[0].data,
                   .weight = weight.data,
                   .out = alike[1].data,
                   .residual_out = alike[2].data,
                   .rows = rows,
                   .hidden = in.columns,
                   .epsilon = (float)PyFloat_AsDouble(args[2])};
  if (PyErr_Occurred()) {
    PyErr_Clear();
    raise_error(ARX_ERROR_ARGUMENT, "epsilon is %R, but must be a number", args[2]);
    return NULL;
  }
  if (!begin(self)) return NULL;
  return end(self, self->api.all_reduce_rms_norm(self->comm, &norm, (arx_dtype)in.kind, self->stream));
}
