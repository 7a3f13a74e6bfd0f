#include "nccl/ll128.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

arx_status arx_rule_out_ll128(arx_error *error) {
  const char *value = getenv(ARX_LL128_VARIABLE);
  char *end = NULL;
  if (value) (void)strtoll(value, &end, 0);
  /* NCCL treats a value that is not a number as its default, which is on. */
  if ((value && end != value) || setenv(ARX_LL128_VARIABLE, "0", 1) == 0) return ARX_OK;
  return arx_fail(error, ARX_ERROR_SYSTEM, "cannot set " ARX_LL128_VARIABLE ": %s", strerror(errno));
}
