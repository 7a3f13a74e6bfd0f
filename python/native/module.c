/* The module's table, and its one exception. */
#include "python/native/native.h"

bool raise_error(arx_status status, const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  PyObject *message = PyUnicode_FromFormatV(format, arguments);
  va_end(arguments);
  PyObject *errors = message ? PyImport_ImportModule("arx._errors") : NULL;
  PyObject *error = errors ? PyObject_CallMethod(errors, "Error", "Oi", message, (int)status) : NULL;
  if (error) PyErr_SetObject((PyObject *)Py_TYPE(error), error);
  Py_XDECREF(error);
  Py_XDECREF(errors);
  Py_XDECREF(message);
  return false;
}

static PyMethodDef functions[] = {
    {"rdma_ports", rdma_ports, METH_O, NULL},
    {"check_ports", check_ports, METH_NOARGS, NULL},
    {"fabric_path", fabric_path, METH_NOARGS, NULL},
    {NULL},
};

static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "arx._native", NULL, -1, functions};

PyMODINIT_FUNC PyInit__native(void) {
  PyObject *module = tensor_setup() ? PyModule_Create(&definition) : NULL;
  PyObject *type = module ? handle_type() : NULL;
  if (!type || PyModule_AddObjectRef(module, "Handle", type) ||
      PyModule_AddStringConstant(module, "VERSION", ARX_VERSION) ||
      PyModule_AddIntConstant(module, "MAX_RANKS", ARX_MAX_RANKS))
    Py_CLEAR(module);
  Py_XDECREF(type);
  return module;
}
