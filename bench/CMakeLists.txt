# The whole program but gpu.cu, so that the tests can link it with a mock GPU.
add_library(arx_bench_core OBJECT EXCLUDE_FROM_ALL
  calls.c csv.c determinism.c environment.c fatal.c results.c launch.c main.c manifest.c measure.c
  options.c plan.c plot.c print.c report.c report_ring.c report_times.c ring.c
  sweep_tuner.c supervisor.c team.c tensors.c tune.c watchdog.c wire.c worker.c workload.c ${PROJECT_SOURCE_DIR}/nccl/log.c)
target_link_libraries(arx_bench_core PUBLIC arx_launch arx_cluster Threads::Threads ${CMAKE_DL_LIBS} m)
target_link_options(arx_bench_core INTERFACE "LINKER:--dynamic-list=${CMAKE_CURRENT_SOURCE_DIR}/exports.list"
                    "LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/private.map")

if(ARX_HAVE_CUDA)
  add_executable(arx_bench gpu.cu)
  set_target_properties(arx_bench PROPERTIES OUTPUT_NAME arx-bench)
  target_link_libraries(arx_bench PRIVATE arx_bench_core arx_base CUDA::cudart_static)
  install(TARGETS arx_bench RUNTIME DESTINATION ${CMAKE_INSTALL_BINDIR})
endif()
