/* `arx bench`: a program of its own, since it needs CUDA. */
#include "cli/commands.h"
#include "cli/environment.h"

int arx_command_bench(int argc, char **argv) {
  (void)argc;
  char path[PATH_MAX];
  arx_error error;
  if (arx_beside_program("arx-bench", path, &error))
    return arx_say(ARX_EXIT_NOT_FOUND, "%s; install a build with CUDA", error.text);
  /* Only the back end `interposer` may run with the interposer, and it loads the library itself. */
  if (arx_stop_preloading(&error)) return arx_say_error(&error);
  argv[0] = path;
  return arx_exec(argv);
}
