/* The definition of arx._native, and its functions that describe this box. None of them starts the fabric. */
#include "python/native/native.h"
// Python.h comes first.
#include <dlfcn.h>

#include "topology/ports.h"

/* A port as a tuple, with the fields of Port in arx/_ports.py. */
static PyObject *describe(const arx_port *port) {
  const arx_address *best = port->address_count ? &port->addresses[0] : NULL;
  return Py_BuildValue("siNNNN", port->device, best ? best->gid_index : -1,
                       PyBool_FromLong(best && arx_address_family(best) == AF_INET),
                       PyBool_FromLong(arx_port_usable(port)), PyBool_FromLong(port->faces & ARX_FACES_PREV),
                       PyBool_FromLong(port->faces & ARX_FACES_NEXT));
}

/* Returns (ports, why_tcp). `ports` lists every RDMA port or, with `select`, those that arx would choose.
 * With `select`, `why_tcp` says why arx would use TCP, or is None if arx would use RDMA. */
static PyObject *rdma_ports(PyObject *Py_UNUSED(module), PyObject *select) {
  arx_ports ports = {0};
  arx_error error = {0};
  if (select != Py_True) {
    arx_ports_list_rdma(&ports);
  } else if (arx_ports_scan(ARX_LINK_BEST, &ports, &error)) {
    raise_error(error.status, "%s", error.text);
    return NULL;
  }
  PyObject *list = PyList_New((Py_ssize_t)ports.count);
  for (size_t i = 0; list && i < ports.count; i++) {
    PyObject *item = describe(&ports.ports[i]);
    if (!item || PyList_SetItem(list, (Py_ssize_t)i, item)) Py_CLEAR(list);
  }
  return list ? Py_BuildValue("Nz", list, ports.rdma ? NULL : ports.why_tcp) : NULL;
}

/* The path of the loaded libarx-fabric.so. arx's other libraries are in the same folder. */
static PyObject *fabric_path(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(unused)) {
  Dl_info found;
  if (dladdr((void *)arx_ports_scan, &found)) return PyUnicode_DecodeFSDefault(found.dli_fname);
  raise_error(ARX_ERROR_SYSTEM, "the loader does not say where libarx-fabric.so is");
  return NULL;
}

static PyMethodDef functions[] = {
    {"rdma_ports", rdma_ports, METH_O, NULL},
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
