add_library(arx_doctor STATIC
  adapter.c check_adapters.c check_bootstrap.c check_box.c check_fabric.c check_ports.c
  diagram.c examine.c gpu.c libraries.c main.c predict.c report.c settings.c speed.c stock.c survey.c text.c)
target_link_libraries(arx_doctor PUBLIC arx_launch arx_cluster Threads::Threads ${CMAKE_DL_LIBS})
# An old-style RPATH would count as part of NCCL's search path, and hide a plugin that NCCL cannot find.
target_link_options(arx_doctor INTERFACE "LINKER:--enable-new-dtags")
