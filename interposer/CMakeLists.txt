# It is preloaded into every child of `arx run`, so it needs no library but libc: NCCL, CUDA's driver and
# the kernels are opened when a program first uses NCCL.
arx_shared_library(arx_interposer arx-nccl exports.map
  bootstrap.c bypass.c call.c collectives.c creation.c ending.c group.c libraries.c order.c passthrough.c
  real.c report.c setup.c shadow.c watcher.c $<TARGET_OBJECTS:arx_base>)
target_link_libraries(arx_interposer PRIVATE Threads::Threads ${CMAKE_DL_LIBS})
target_link_options(arx_interposer PRIVATE "LINKER:-Bsymbolic-functions")
