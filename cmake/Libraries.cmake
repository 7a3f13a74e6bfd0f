# arx_shared_library(TARGET OUTPUT_NAME EXPORTS_FILE SOURCE...)
#
# An installed library that exports what its version script lists and nothing else. It is never
# unloaded, because NCCL closes plugins without waiting for their threads.
function(arx_shared_library target output exports)
  add_library(${target} SHARED ${ARGN})
  set(script ${CMAKE_CURRENT_BINARY_DIR}/${target}.map)
  configure_file(${exports} ${script} @ONLY)
  set_target_properties(${target} PROPERTIES OUTPUT_NAME ${output} LINK_DEPENDS ${script})
  target_link_options(${target} PRIVATE "LINKER:--version-script=${script}" "LINKER:-z,nodelete")
  if(NOT ARX_SANITIZE)
    target_link_options(${target} PRIVATE "LINKER:-z,defs")
  endif()
  install(TARGETS ${target} LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR})
endfunction()

# arx_static_library(NAME PACKAGE)
#
# Makes arx::NAME of the distribution's libNAME.a and NAME.h, so that an installed arx does not need them.
function(arx_static_library name package)
  find_library(ARX_${name}_ARCHIVE lib${name}.a)
  find_path(ARX_${name}_HEADERS ${name}.h)
  if(NOT ARX_${name}_ARCHIVE OR NOT ARX_${name}_HEADERS)
    message(FATAL_ERROR "lib${name}.a or ${name}.h is missing; on Debian or Ubuntu: sudo apt install ${package}")
  endif()
  add_library(arx::${name} STATIC IMPORTED GLOBAL)
  set_target_properties(arx::${name} PROPERTIES IMPORTED_LOCATION ${ARX_${name}_ARCHIVE}
                                                INTERFACE_INCLUDE_DIRECTORIES ${ARX_${name}_HEADERS})
  install(FILES /usr/share/doc/${package}/copyright DESTINATION ${CMAKE_INSTALL_DOCDIR} RENAME ${package}.copyright OPTIONAL)
endfunction()
