/* Preloaded, it makes uname name the machine that MOCK_MACHINE does. */
#include <stdio.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <sys/utsname.h>
#include <unistd.h>

int uname(struct utsname *name) {
  const char *machine = getenv("MOCK_MACHINE");
  if (syscall(SYS_uname, name)) return -1;
  if (machine) snprintf(name->machine, sizeof name->machine, "%s", machine);
  return 0;
}
