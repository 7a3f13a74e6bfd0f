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
