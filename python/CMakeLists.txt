# What `arx run --deterministic` and `--overlap` put on PYTHONPATH. It is no part of the arx package: it must work
# in any Python that a server runs in, and SGLang would load an installed plugin at every start.
set(serving ${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/arx/python)
file(GLOB sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} arx_serving/*.py)
foreach(source IN LISTS sources)
  configure_file(${source} ${serving}/${source} COPYONLY)
endforeach()
# A wheel would drop a folder named .dist-info.
file(WRITE ${serving}/arx_serving.egg-info/PKG-INFO "Metadata-Version: 2.1\nName: arx-serving\nVersion: ${PROJECT_VERSION}\n")
file(WRITE ${serving}/arx_serving.egg-info/entry_points.txt "[sglang.srt.plugins]\narx = arx_serving.sglang_plugin:register\n")
install(DIRECTORY ${serving} DESTINATION ${CMAKE_INSTALL_LIBDIR}/arx PATTERN __pycache__ EXCLUDE)

# The arx package: importable from BUILD/python, and installed only into a wheel.
if(SKBUILD)
  find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)
elseif(NOT CMAKE_CROSSCOMPILING)
  find_package(Python 3.10 QUIET COMPONENTS Interpreter Development.Module)
endif()
if(NOT Python_Development.Module_FOUND)
  message(STATUS "Building without the Python package: it needs the headers of Python 3.10 or later")
  return()
endif()
if(SKBUILD AND NOT ARX_HAVE_CUDA)
  message(WARNING "This wheel has the NCCL plugins but no collectives: they need nvcc on PATH.")
endif()

set(package ${CMAKE_CURRENT_BINARY_DIR}/arx)
file(GLOB sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}/arx arx/*.py arx/*.pyi arx/py.typed)
foreach(source IN LISTS sources)
  configure_file(arx/${source} ${package}/${source} COPYONLY)
endforeach()

set(exports ${CMAKE_CURRENT_SOURCE_DIR}/native/exports.map)
add_library(arx_python MODULE native/collectives.c native/error.c native/handle.c
                              native/module.c native/tensor.c)
target_link_libraries(arx_python PRIVATE Python::Module arx_fabric ${CMAKE_DL_LIBS})
target_link_options(arx_python PRIVATE "LINKER:--version-script=${exports}")
set_target_properties(
  arx_python
  PROPERTIES PREFIX ""
             OUTPUT_NAME _native
             SUFFIX .abi3.so
             LINK_DEPENDS ${exports}
             LIBRARY_OUTPUT_DIRECTORY ${package}
             BUILD_RPATH_USE_ORIGIN ON
             INSTALL_RPATH "$ORIGIN/${CMAKE_INSTALL_LIBDIR}")
if(SKBUILD)
  install(TARGETS arx_python LIBRARY DESTINATION .)
endif()
