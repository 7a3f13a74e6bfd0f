/* The module's table. */
#include "python/native/native.h"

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
