/* arx._native: the C API for Python, on the stable ABI and with no PyTorch header.
 *
 * Functions that return bool return false with a Python exception set. */
#ifndef ARX_PYTHON_NATIVE_H
#define ARX_PYTHON_NATIVE_H

#define PY_SSIZE_T_CLEAN
#define Py_LIMITED_API 0x030A0000
#include <Python.h>

#include "fused_kernels/api/framework.h"

/* In error.c. Raises arx.Error, and returns false. `format` is as for PyUnicode_FromFormat. */
bool raise_error(arx_status status, const char *format, ...);

/* ---- handle.c: a handle is the Python object that owns one arx_comm ---- */

// clang-format off
#define LIBRARY_FUNCTIONS(X)                                                                          \
  X(last_error) X(comm_create) X(comm_destroy) X(comm_abort) X(comm_status) X(comm_get_info)          \
  X(all_reduce_prefetch) X(reduce_scatter) X(all_gather) X(moe_finalize)                              \
  X(moe_finalize_reduce_scatter) X(all_reduce_rms_norm) X(comm_notify) X(comm_peek_status)          \
  X(broadcast) X(all_to_all) X(comm_set_call_options)
// clang-format on

typedef struct library {
#define MEMBER(name) __typeof__(arx_##name) *(name);
  LIBRARY_FUNCTIONS(MEMBER)
#undef MEMBER
} library;

typedef struct handle {
  PyObject base;
  library api;
  arx_comm *comm;           /* NULL once closed */
  bool busy;                /* a thread is in libarx.so, without the GIL */
  PyThreadState *thread;    /* the busy thread's saved state */
  arx_stream stream;        /* the stream of the busy thread's call */
  size_t world;             /* the number of ranks */
  long device;              /* the GPU's CUDA ordinal */
  PyObject *dtypes;         /* a tuple of torch dtypes, in the order of tensor_kind */
  PyObject *current_stream; /* a function of no arguments that returns a cudaStream_t */
} handle;

PyObject *handle_type(void);

/* Returns Python's None for ARX_OK. Otherwise raises arx_last_error() as an arx.Error, and returns NULL. */
PyObject *handle_result(const handle *self, arx_status status);

/* Raises unless the communicator is open and no other thread is calling it. */
bool handle_is_free(const handle *self);

/* ---- tensor.c: tensors, read through their Python attributes ---- */

typedef enum tensor_kind {
  KIND_BF16 = ARX_BF16,
  KIND_FP16 = ARX_FP16,
  KIND_FP32 = ARX_FP32,
  KIND_INT32,
  KIND_UINT8,
  KIND_E4M3,
  KIND_OTHER,
} tensor_kind;

/* A set of tensor kinds is a bit mask. KIND_OTHER is any dtype that is not listed above. */
#define ONLY(kind) (1U << (kind))
enum { ANY_FLOAT = ONLY(KIND_BF16) | ONLY(KIND_FP16) | ONLY(KIND_FP32), ANY_KIND = ONLY(KIND_OTHER + 1) - 1 };

typedef struct tensor {
  PyObject *object; /* borrowed */
  const char *name; /* the parameter's name, for messages */
  void *data;
  tensor_kind kind;
  size_t dimensions, count;
  size_t first, columns; /* the first and the last dimension, or 1 */
} tensor;

bool tensor_setup(void);

/* Reads `object` into `out`. Raises unless it is contiguous, of one of the `kinds`, and on the handle's
 * GPU. */
bool tensor_read(const handle *self, PyObject *object, const char *name, unsigned kinds, tensor *out);

/* These four check a shape. On a mismatch, they raise an error with the shape found and the shape wanted. */
bool tensor_has_count(const tensor *self, size_t count);
bool tensor_has_rows(const tensor *self, size_t rows, size_t columns);
bool tensor_is_matrix(const tensor *self, size_t *rows);
bool tensor_divides(const tensor *self, size_t ranks); /* its first dimension, among the ranks */

/* Raises unless `a` and `b` have the same dtype, and neither is a conjugate view. Sets `*element_bytes`. */
bool tensor_share_dtype(const tensor *a, const tensor *b, size_t *element_bytes);

/* ---- collectives.c: methods of the handle ---- */

typedef PyObject *handle_method(handle *self, PyObject *const *args, Py_ssize_t count);
handle_method call_all_reduce, call_reduce_scatter, call_all_gather, call_broadcast, call_all_to_all,
    call_moe_finalize, call_rms_norm;

#endif
