// Stands for Python. It is not linked to NCCL, and takes these steps in the order given:
//   import LIBRARY   load a framework with RTLD_LOCAL        call          run that framework
//   bind VARIABLE    use the NCCL that it names, as ctypes   version PATH  print that NCCL's version
//   has PATH NAMES   print which of the names it lacks       show NAME     print a variable
//   libraries        print what is loaded                    exit STATUS
#include <dlfcn.h>
#include <link.h>

#include <cstdlib>
#include <sstream>

#include "tests/fakes/exercise.h"

namespace {

void *load(const char *path) {
  void *library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
  if (library) return library;
  std::puts(dlerror());
  std::exit(1);
}

#define FUNCTION(library, name) (reinterpret_cast<decltype(name) *>(dlsym(library, #name)))

int print_library(dl_phdr_info *library, size_t, void *) { return std::puts(library->dlpi_name) < 0; }

}  // namespace

int main(int, char **argv) {
  void *library = nullptr;
  while (*++argv) {
    const std::string step = *argv;
    if (step == "import") {
      library = load(*++argv);
    } else if (step == "call") {
      reinterpret_cast<void (*)()>(dlsym(library, "run_framework"))();
    } else if (step == "bind") {
      const char *path = std::getenv(*++argv);
      void *nccl = load(path ? path : "libnccl.so.2");
      exercise(FUNCTION(nccl, ncclGetVersion), FUNCTION(nccl, ncclCommInitRank),
               FUNCTION(nccl, ncclAllReduce), FUNCTION(nccl, ncclCommDestroy));
    } else if (step == "version") {
      int version = 0;
      FUNCTION(load(*++argv), ncclGetVersion)(&version);
      std::printf("%d\n", version);
    } else if (step == "has") {
      void *nccl = load(*++argv);
      std::istringstream names(*++argv);
      for (std::string name; names >> name;)
        if (!dlsym(nccl, name.c_str())) std::puts(name.c_str());
    } else if (step == "show") {
      const char *value = std::getenv(*++argv);
      std::puts(value ? value : "(unset)");
    } else if (step == "libraries") {
      dl_iterate_phdr(print_library, nullptr);
    } else {
      return step == "exit" ? static_cast<int>(std::strtol(argv[1], nullptr, 10)) : 1;
    }
  }
}
