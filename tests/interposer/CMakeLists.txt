find_package(GTest REQUIRED)

# The mocks have the real libraries' file names, in folders of their own.
set(mocks ${CMAKE_CURRENT_BINARY_DIR}/mock)

function(add_mock target folder file)
  add_library(${target} SHARED ${ARGN})
  set_target_properties(${target} PROPERTIES PREFIX "" SUFFIX "" OUTPUT_NAME ${file}
                                             LIBRARY_OUTPUT_DIRECTORY ${mocks}/${folder})
endfunction()

add_mock(mock_world cuda libmock-world.so mock/world.cc)
add_mock(mock_cuda cuda libcuda.so.1 mock/cuda.cc)
add_mock(mock_kernels arx libarx.so mock/kernels.cc)
target_link_libraries(mock_cuda PUBLIC mock_world)
target_link_libraries(mock_kernels PUBLIC mock_world)

# NCCLs: the one that a framework brings, the system's, two built into a framework, and two from the future.
add_library(mock_nccl_code OBJECT mock/nccl.cc)
function(add_mock_nccl target folder file version)
  add_mock(${target} ${folder} ${file} mock/version.cc $<TARGET_OBJECTS:mock_nccl_code> ${ARGN})
  target_compile_definitions(${target} PRIVATE MOCK_VERSION=${version})
  target_link_libraries(${target} PUBLIC mock_world ${CMAKE_DL_LIBS})
endfunction()
add_mock_nccl(mock_nccl nccl libnccl.so.2 23291)
add_mock_nccl(mock_system_nccl system libnccl.so.2 23292)
add_mock_nccl(mock_monolith framework libmonolith.so 23293 mock/framework.cc)
add_mock_nccl(mock_static framework libstatic.so 23294 mock/framework.cc)
target_link_options(mock_static PRIVATE "LINKER:-Bsymbolic-functions")
add_mock_nccl(mock_newer_nccl newer libnccl.so.2 29900)
add_mock_nccl(mock_summing_nccl summing libnccl.so.2 29900)
target_compile_definitions(mock_newer_nccl PRIVATE MOCK_NEW_FUNCTION=ncclCommSneeze)
target_compile_definitions(mock_summing_nccl PRIVATE MOCK_NEW_FUNCTION=ncclSparseAllReduce)

# As in PyTorch's wheel, an RPATH, which beats LD_LIBRARY_PATH.
add_mock(mock_framework framework libframework.so mock/framework.cc)
target_link_libraries(mock_framework PRIVATE mock_nccl)
target_link_options(mock_framework PRIVATE "LINKER:--disable-new-dtags")

add_executable(mock_host mock/host.cc)
set_target_properties(mock_host PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${mocks})
target_link_libraries(mock_host PRIVATE mock_world ${CMAKE_DL_LIBS})
add_dependencies(mock_host mock_cuda mock_framework mock_kernels mock_monolith mock_newer_nccl mock_static
                 mock_summing_nccl mock_system_nccl)

# The interposer takes the kernels from its own folder, so it is linked again beside the mock.
add_mock(mock_interposer arx libarx-nccl.so $<TARGET_OBJECTS:arx_interposer> $<TARGET_OBJECTS:arx_base>)
get_target_property(options arx_interposer LINK_OPTIONS)
target_link_options(mock_interposer PRIVATE ${options})
target_link_libraries(mock_interposer PRIVATE Threads::Threads ${CMAKE_DL_LIBS})
add_dependencies(mock_interposer arx_interposer mock_kernels)

arx_add_test(interposer_test SOURCES holding_test.cc lifecycle_test.cc order_test.cc routing_test.cc
             LIBRARIES mock_interposer mock_nccl mock_cuda LABELS unit)
target_link_options(interposer_test PRIVATE "LINKER:--no-as-needed")

if(ARX_HAVE_CUDA)
  add_executable(interposer_gpu_test gpu_test.cc)
  add_executable(interposer_gpu_cost gpu_cost.cc)
  target_link_libraries(interposer_gpu_test PRIVATE arx_interposer CUDA::cudart_static GTest::gtest_main)
  target_link_libraries(interposer_gpu_cost PRIVATE arx_interposer arx CUDA::cudart_static)
endif()
add_test(NAME interposer_gpu COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/gpu-check ${PROJECT_BINARY_DIR})
set_tests_properties(interposer_gpu PROPERTIES LABELS gpu SKIP_RETURN_CODE 77 TIMEOUT 120)
