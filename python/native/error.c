/* The module's one exception. */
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
