# The mocks have the real libraries' file names, in folders of their own.
set(MOCKS ${CMAKE_CURRENT_BINARY_DIR})
set(MOCKS ${MOCKS} PARENT_SCOPE)

function(add_mock target folder file)
  add_library(${target} SHARED ${ARGN})
  set_target_properties(${target} PROPERTIES PREFIX "" SUFFIX "" OUTPUT_NAME ${file}
                                             LIBRARY_OUTPUT_DIRECTORY ${MOCKS}/${folder})
endfunction()

add_library(mock_world_code OBJECT world.cc)
add_mock(mock_world cuda libmock-world.so $<TARGET_OBJECTS:mock_world_code>)
add_mock(mock_cuda cuda libcuda.so.1 cuda.cc)
# It has a world of its own, which that of a process with libmock-world.so overrides.
add_mock(mock_kernels arx libarx.so.0 arithmetic.cc libarx.cc $<TARGET_OBJECTS:mock_world_code>
         ${PROJECT_SOURCE_DIR}/fused_kernels/api/hold.c)
add_mock(mock_other_plugin other libnccl-net-other.so other_plugin.c)
add_mock(mock_machine other libmachine.so machine.c)
add_mock(mock_interposer_stub stub libarx-nccl.so interposer_stub.c)
target_compile_options(mock_machine PRIVATE -fno-sanitize=all) # it is preloaded into shells too
target_link_options(mock_machine PRIVATE -fno-sanitize=all)
target_link_libraries(mock_cuda PUBLIC mock_world)

# NCCLs: the one that a framework brings, the system's, two built into a framework, and two from the future.
add_library(mock_nccl_code OBJECT nccl.cc)
function(add_mock_nccl target folder file version)
  add_mock(${target} ${folder} ${file} version.cc $<TARGET_OBJECTS:mock_nccl_code> ${ARGN})
  target_compile_definitions(${target} PRIVATE MOCK_VERSION=${version})
  target_link_libraries(${target} PUBLIC mock_world ${CMAKE_DL_LIBS})
endfunction()
add_mock_nccl(mock_nccl nccl libnccl.so.2 23291)
add_mock_nccl(mock_system_nccl system libnccl.so.2 23292)
add_mock_nccl(mock_monolith framework libmonolith.so 23293 framework.cc)
add_mock_nccl(mock_static framework libstatic.so 23294 framework.cc)
target_link_options(mock_static PRIVATE "LINKER:-Bsymbolic-functions")
add_mock_nccl(mock_newer_nccl newer libnccl.so.2 29900)
add_mock_nccl(mock_summing_nccl summing libnccl.so.2 29900)
target_compile_definitions(mock_newer_nccl PRIVATE MOCK_NEW_FUNCTION=ncclCommSneeze)
target_compile_definitions(mock_summing_nccl PRIVATE MOCK_NEW_FUNCTION=ncclSparseAllReduce)

# As in PyTorch's wheel, an RPATH, which beats LD_LIBRARY_PATH.
add_mock(mock_framework framework libframework.so framework.cc)
target_link_libraries(mock_framework PRIVATE mock_nccl)
target_link_options(mock_framework PRIVATE "LINKER:--disable-new-dtags")

add_executable(mock_host host.cc)
set_target_properties(mock_host PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${MOCKS})
target_link_libraries(mock_host PRIVATE mock_world ${CMAKE_DL_LIBS})
add_dependencies(mock_host mock_cuda mock_framework mock_kernels mock_monolith mock_newer_nccl mock_static
                 mock_summing_nccl mock_system_nccl)

# An installation whose NCCL and kernels move data between processes. Tests copy them, so they need no other mock.
cmake_path(SET lib NORMALIZE peers/${CMAKE_INSTALL_BINDIR}/${ARX_BIN_TO_LIB})
add_mock(mock_peers_nccl ${lib} libarx-nccl.so arithmetic.cc peers.cc version.cc)
target_compile_definitions(mock_peers_nccl PRIVATE MOCK_VERSION=22809)
target_link_libraries(mock_peers_nccl PRIVATE mock_nccl_code mock_world_code arx_tuner_policy arx_fabric ${CMAKE_DL_LIBS})
file(MAKE_DIRECTORY ${MOCKS}/${lib})
foreach(library libarx-fabric.so libnccl-net-arx.so libnccl-tuner-arx.so)
  file(CREATE_LINK ${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/${library} ${MOCKS}/${lib}/${library} SYMBOLIC)
endforeach()
file(CREATE_LINK ${MOCKS}/arx/libarx.so.0 ${MOCKS}/${lib}/libarx.so.0 SYMBOLIC)
