# arx_shared_library(TARGET OUTPUT_NAME EXPORTS_FILE SOURCE...)
#
# An installed library that exports what its version script lists and nothing else. It is never
# unloaded, because NCCL closes plugins without waiting for their threads.
function(arx_shared_library target output exports)
  add_library(${target} SHARED ${ARGN})
  set(script ${CMAKE_CURRENT_SOURCE_DIR}/${exports})
  set_target_properties(${target} PROPERTIES OUTPUT_NAME ${output} LINK_DEPENDS ${script})
  target_link_options(${target} PRIVATE "LINKER:--version-script=${script}" "LINKER:-z,nodelete")
  if(NOT ARX_SANITIZE)
    target_link_options(${target} PRIVATE "LINKER:-z,defs")
  endif()
  install(TARGETS ${target} LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR})
endfunction()
