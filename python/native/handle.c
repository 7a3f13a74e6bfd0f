/* arx._native.Handle, the Python object that makes, polls and destroys one arx_comm. */
#include "python/native/native.h"
// Python.h comes first.
#include <dlfcn.h>

/* Opens libarx.so and fills `api`. A build without CUDA lacks that library, so it is opened only when a
 * communicator is made, not at import. */
static bool library_open(const char *path, library *api) {
  void *opened = dlopen(path, RTLD_NOW | RTLD_LOCAL);
  if (!opened) return raise_error(ARX_ERROR_SYSTEM, "%s; reinstall arx", dlerror());
#define RESOLVE(name)                                                                                     \
  if (!(api->name = dlsym(opened, "arx_" #name)))                                                         \
    return raise_error(ARX_ERROR_SYSTEM, "%s has no arx_" #name ", so it belongs to another arx version", \
                       path);
  LIBRARY_FUNCTIONS(RESOLVE)
#undef RESOLVE
  return true;
}

PyObject *handle_result(const handle *self, arx_status status) {
  if (status == ARX_OK) Py_RETURN_NONE;
  raise_error(status, "%s", self->api.last_error());
  return NULL;
}

typedef struct bootstrap {
  PyObject *gather; /* bytes -> the bytes of all ranks, joined */
  size_t world;
} bootstrap;

/* The arx_bootstrap_fn, which calls the Python `gather`. It runs on the thread that called arx_comm_create,
 * so a Python exception can stay set until that call has returned. */
static int gather_in_python(void *context, const void *mine, void *all, size_t bytes) {
  const bootstrap *self = context;
  PyGILState_STATE state = PyGILState_Ensure();
  PyObject *joined = NULL;
  if (!PyErr_Occurred()) joined = PyObject_CallFunction(self->gather, "y#", mine, (Py_ssize_t)bytes);
  const char *data = joined ? PyBytes_AsString(joined) : NULL;
  bool ok = data && ((size_t)PyBytes_Size(joined) == bytes * self->world ||
                     raise_error(ARX_ERROR_ARGUMENT, "the all-gather returned %zd bytes, not %zu x %zu",
                                 PyBytes_Size(joined), self->world, bytes));
  if (ok) memcpy(all, data, bytes * self->world);
  Py_XDECREF(joined);
  PyGILState_Release(state);
  return !ok;
}

static bool create(handle *self, const char *path, int rank, int world, PyObject *gather) {
  if (!library_open(path, &self->api)) return false;
  bootstrap context = {gather, self->world};
  PyThreadState *thread = PyEval_SaveThread();
  arx_status status = self->api.comm_create(rank, world, gather_in_python, &context, &self->comm);
  PyEval_RestoreThread(thread);
  return !PyErr_Occurred() && (status == ARX_OK || raise_error(status, "%s", self->api.last_error()));
}

static PyObject *construct(PyTypeObject *type, PyObject *args, PyObject *Py_UNUSED(keywords)) {
  PyObject *path, *gather, *dtypes, *current_stream;
  int rank, world;
  long device;
  if (!PyArg_ParseTuple(args, "O&iiOlO!O", PyUnicode_FSConverter, &path, &rank, &world, &gather, &device,
                        &PyTuple_Type, &dtypes, &current_stream))
    return NULL;
  handle *self = (handle *)PyType_GenericAlloc(type, 0);
  if (self) {
    self->world = (size_t)world;
    self->device = device;
    self->dtypes = Py_NewRef(dtypes);
    self->current_stream = Py_NewRef(current_stream);
    if (!create(self, PyBytes_AsString(path), rank, world, gather)) Py_CLEAR(self);
  }
  Py_DECREF(path);
  return (PyObject *)self;
}

/* Frees the Python object, but not an open communicator: a CUDA graph may still use the communicator. */
static void deallocate(handle *self) {
  PyTypeObject *type = Py_TYPE((PyObject *)self);
  Py_DECREF(self->dtypes);
  Py_DECREF(self->current_stream);
  PyObject_Free(self);
  Py_DECREF(type);
}

static bool is_open(const handle *self) {
  return self->comm || raise_error(ARX_ERROR_USAGE, "the communicator is closed");
}

bool handle_is_free(const handle *self) {
  return is_open(self) &&
         (!self->busy ||
          raise_error(ARX_ERROR_USAGE, "another thread is calling this communicator; give each its own"));
}

static PyObject *close_handle(handle *self, PyObject *Py_UNUSED(unused)) {
  if (!self->comm) Py_RETURN_NONE;
  if (!handle_is_free(self)) return NULL;
  arx_comm *comm = self->comm;
  self->comm = NULL;
  PyThreadState *thread = PyEval_SaveThread();
  arx_status status = self->api.comm_destroy(comm);
  PyEval_RestoreThread(thread);
  return handle_result(self, status);
}

/* The next five functions never block. They keep the GIL, so no other thread can close the handle
 * meanwhile. */
static PyObject *abort_handle(handle *self, PyObject *Py_UNUSED(unused)) {
  if (self->comm) self->api.comm_abort(self->comm);
  Py_RETURN_NONE;
}

/* Prepares for a close: if the program has seen a failure, the failed call stops blocking its stream. */
static PyObject *begin_teardown(handle *self, PyObject *Py_UNUSED(unused)) {
  if (self->comm) self->api.comm_notify(self->comm, ARX_TEARDOWN_BEGINS);
  Py_RETURN_NONE;
}

/* Gives up a failed communicator without freeing it, since a graph may still use it. Returns whether the
 * communicator is closed or has failed. This does not count as the program's check for errors, so a failure
 * that the program has not seen keeps its stream blocked. */
static PyObject *abandon_if_failed(handle *self, PyObject *Py_UNUSED(unused)) {
  if (!self->comm) Py_RETURN_TRUE;
  if (!self->api.comm_peek_status(self->comm)) Py_RETURN_FALSE;
  self->api.comm_notify(self->comm, ARX_TEARDOWN_BEGINS);
  self->api.comm_notify(self->comm, ARX_TEARDOWN_ENDS);
  Py_RETURN_TRUE;
}

static PyObject *check(handle *self, PyObject *Py_UNUSED(unused)) {
  return is_open(self) ? handle_result(self, self->api.comm_status(self->comm)) : NULL;
}

static PyObject *info(handle *self, PyObject *Py_UNUSED(unused)) {
  arx_comm_info found;
  if (!is_open(self)) return NULL;
  self->api.comm_get_info(self->comm, &found); /* fails only for NULL */
  return Py_BuildValue("iNnn", found.max_hops, PyBool_FromLong(found.uses_tcp),
                       (Py_ssize_t)found.pinned_bytes, (Py_ssize_t)found.one_shot_bytes);
}

#define METHOD(name, function, flags) \
  { name, (PyCFunction)(void (*)(void))(function), flags, NULL }

static PyMethodDef methods[] = {
    METHOD("close", close_handle, METH_NOARGS),
    METHOD("abort", abort_handle, METH_NOARGS),
    METHOD("begin_teardown", begin_teardown, METH_NOARGS),
    METHOD("abandon_if_failed", abandon_if_failed, METH_NOARGS),
    METHOD("check", check, METH_NOARGS),
    METHOD("info", info, METH_NOARGS),
    METHOD("all_reduce", call_all_reduce, METH_FASTCALL),
    METHOD("reduce_scatter", call_reduce_scatter, METH_FASTCALL),
    METHOD("all_gather", call_all_gather, METH_FASTCALL),
    METHOD("broadcast", call_broadcast, METH_FASTCALL),
    METHOD("all_to_all", call_all_to_all, METH_FASTCALL),
    METHOD("moe_finalize", call_moe_finalize, METH_FASTCALL),
    METHOD("all_reduce_rms_norm", call_rms_norm, METH_FASTCALL),
    {NULL},
};

PyObject *handle_type(void) {
  static PyType_Slot slots[] = {
      {Py_tp_new, (void *)construct}, {Py_tp_dealloc, (void *)deallocate}, {Py_tp_methods, methods}, {0}};
  static PyType_Spec spec = {"arx._native.Handle", sizeof(handle), 0, Py_TPFLAGS_DEFAULT, slots};
  return PyType_FromSpec(&spec);
}
