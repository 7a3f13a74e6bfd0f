# All of the C API but device.h. It builds without CUDA, and the tests run it on the CPU.
add_library(arx_collectives OBJECT
  api/budget.c api/calls.c api/comm.c api/create.c api/flows.c api/hold.c api/status.c
  proxy/proxy.c proxy/failure.c proxy/probe.c proxy/slots.c proxy/stages.c
  schedule/plan.c schedule/schedule.c schedule/thresholds.c)
target_link_libraries(arx_collectives PUBLIC arx_fabric Threads::Threads)

if(ARX_HAVE_CUDA)
  arx_shared_library(arx arx exports.map device/device.c device/kernels.cu)
  target_link_libraries(arx PRIVATE arx_collectives CUDA::cudart_static)
  set_target_properties(arx PROPERTIES CUDA_RUNTIME_LIBRARY None)
  target_compile_options(arx PRIVATE
    "$<$<COMPILE_LANGUAGE:CUDA>:-Xcompiler=-fno-exceptions,-fno-threadsafe-statics>"
    "$<$<AND:$<COMPILE_LANGUAGE:CUDA>,$<BOOL:${ARX_WERROR}>>:--Werror=all-warnings>")
  target_link_options(arx PRIVATE "LINKER:--as-needed")
  install(DIRECTORY ${PROJECT_SOURCE_DIR}/include/arx DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
endif()
