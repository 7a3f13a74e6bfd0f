/* What the fabric would find on this box. None of this starts it, or sends anything. */
#include "python/native/native.h"
// Python.h comes first.
#include <dlfcn.h>

#include "topology/ports.h"

static PyObject *describe(const arx_port *port) {
  const arx_address *best = port->address_count ? &port->addresses[0] : NULL;
  return Py_BuildValue("siNNNN", port->device, best ? best->gid_index : -1,
                       PyBool_FromLong(best && arx_address_family(best) == AF_INET),
                       PyBool_FromLong(arx_port_usable(port)), PyBool_FromLong(port->faces & ARX_FACES_PREV),
                       PyBool_FromLong(port->faces & ARX_FACES_NEXT));
}

PyObject *rdma_ports(PyObject *module, PyObject *select) {
  (void)module;
  arx_ports ports = {0};
  arx_error error = {0};
  if (select != Py_True) {
    arx_ports_list_rdma(&ports);
  } else if (arx_ports_scan(ARX_LINK_BEST, &ports, &error) || !ports.rdma) {
    raise_error(ARX_ERROR_USAGE, "%s", error.status ? error.text : ports.why_tcp);
    return NULL;
  }
  PyObject *list = PyList_New((Py_ssize_t)ports.count);
  for (size_t i = 0; list && i < ports.count; i++) {
    PyObject *item = describe(&ports.ports[i]);
    if (!item || PyList_SetItem(list, (Py_ssize_t)i, item)) Py_CLEAR(list);
  }
  return list;
}

PyObject *check_ports(PyObject *module, PyObject *unused) {
  (void)module, (void)unused;
  arx_ports ports;
  arx_error error;
  if (!arx_ports_scan(ARX_LINK_BEST, &ports, &error)) Py_RETURN_NONE;
  raise_error(error.status, "%s", error.text);
  return NULL;
}

PyObject *fabric_path(PyObject *module, PyObject *unused) {
  (void)module, (void)unused;
  Dl_info found;
  if (dladdr((void *)arx_ports_scan, &found)) return PyUnicode_DecodeFSDefault(found.dli_fname);
  raise_error(ARX_ERROR_SYSTEM, "the loader does not say where libarx-fabric.so is");
  return NULL;
}
