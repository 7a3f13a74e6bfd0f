add_library(arx_doctor STATIC
  cabling.c check_box.c check_fabric.c examine.c findings.c gauge.c gpu.c json.c json_writer.c libraries.c main.c
  origins.c picture.c predict.c report.c shape.c speed.c stock.c survey.c text.c)
target_compile_definitions(arx_doctor PRIVATE ARX_BIN_TO_LIB="${ARX_BIN_TO_LIB}")
target_link_libraries(arx_doctor PUBLIC arx_fabric Threads::Threads ${CMAKE_DL_LIBS})
# An old-style RPATH would count as part of NCCL's search path, and hide a plugin that NCCL cannot find.
target_link_options(arx_doctor INTERFACE "LINKER:--enable-new-dtags")
