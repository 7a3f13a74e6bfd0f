find_package(GTest REQUIRED)

# The whole program on a mock GPU, in a tree of its own: mock NCCL and kernels, the real fabric and tuner.
set(mock_bin ${CMAKE_CURRENT_BINARY_DIR}/tree/${CMAKE_INSTALL_BINDIR})
cmake_path(SET mock_lib NORMALIZE ${mock_bin}/${ARX_BIN_TO_LIB})

add_library(bench_mock_kernels SHARED mock/kernels.cc)
add_library(bench_mock_nccl SHARED mock/nccl.cc)
target_link_libraries(bench_mock_nccl PRIVATE arx_tuner_policy arx_fabric ${CMAKE_DL_LIBS})
set_target_properties(bench_mock_kernels PROPERTIES OUTPUT_NAME arx LIBRARY_OUTPUT_DIRECTORY ${mock_lib})
set_target_properties(bench_mock_nccl PROPERTIES OUTPUT_NAME arx-nccl LIBRARY_OUTPUT_DIRECTORY ${mock_lib})
file(MAKE_DIRECTORY ${mock_lib})
foreach(library libarx-fabric.so libnccl-net-arx.so libnccl-tuner-arx.so)
  file(CREATE_LINK ${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/${library} ${mock_lib}/${library} SYMBOLIC)
endforeach()

add_executable(bench_on_mocks mock/clock.c mock/gpu.cc)
target_link_options(bench_on_mocks PRIVATE "LINKER:--wrap=clock_gettime,--wrap=waitpid")
set_target_properties(bench_on_mocks PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${mock_bin})
target_link_libraries(bench_on_mocks PRIVATE arx_bench_core arx_base)
add_dependencies(bench_on_mocks bench_mock_kernels bench_mock_nccl arx_net arx_tuner arx_wire)

arx_add_test(bench_numbers_test SOURCES numbers_test.cc ${PROJECT_SOURCE_DIR}/bench/statistics.c LABELS unit)
arx_add_test(bench_program_test SOURCES program_test.cc LABELS programs)
arx_add_test(bench_boxes_test SOURCES boxes_test.cc LABELS net)
foreach(test bench_program_test bench_boxes_test)
  add_dependencies(${test} bench_on_mocks arx_cli)
  target_compile_definitions(
    ${test} PRIVATE BENCH_PROGRAM="$<TARGET_FILE:bench_on_mocks>" MOCK_NCCL="$<TARGET_FILE:bench_mock_nccl>"
                    SOURCE_ROOT="${PROJECT_SOURCE_DIR}" BUILD_ROOT="${PROJECT_BINARY_DIR}")
endforeach()
set_tests_properties(bench_boxes_test PROPERTIES SKIP_REGULAR_EXPRESSION "\\[  SKIPPED \\]")

add_test(NAME bench_gpu COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/gpu-check ${PROJECT_BINARY_DIR})
set_tests_properties(bench_gpu PROPERTIES LABELS gpu SKIP_RETURN_CODE 77 TIMEOUT 200)
