# The whole program on a mock GPU, beside the mock NCCL and kernels and the real fabric and tuner.
add_executable(bench_on_mocks clock.c gpu_on_cpu.cc)
target_link_options(bench_on_mocks PRIVATE "LINKER:--wrap=clock_gettime,--wrap=waitpid")
set_target_properties(bench_on_mocks PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${MOCKS}/peers/${CMAKE_INSTALL_BINDIR}
                                                BUILD_RPATH "$ORIGIN/${ARX_BIN_TO_LIB}")
target_link_libraries(bench_on_mocks PRIVATE arx_bench_core arx_base)
add_dependencies(bench_on_mocks mock_kernels mock_peers_nccl arx_net arx_tuner)

arx_add_test(bench_numbers_test SOURCES numbers_test.cc LABELS unit)
arx_add_test(bench_program_test SOURCES program_test.cc LIBRARIES arx_shell LABELS programs)
arx_add_test(bench_boxes_test SOURCES boxes_test.cc LIBRARIES arx_shell LABELS net)
foreach(test bench_program_test bench_boxes_test)
  add_dependencies(${test} bench_on_mocks)
  target_compile_definitions(${test} PRIVATE BENCH_PROGRAM="$<TARGET_FILE:bench_on_mocks>"
                                             MOCK_NCCL="$<TARGET_FILE:mock_peers_nccl>")
endforeach()

# A limit on address space and valgrind suit neither an instrumented program nor a foreign one.
if(NOT ARX_SANITIZE AND NOT CMAKE_CROSSCOMPILING)
  arx_add_pytest(bench_large_files large_files_test.py LABELS programs ENVIRONMENT BENCH=$<TARGET_FILE:bench_on_mocks>)
endif()

add_test(NAME bench_gpu COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/gpu-check ${PROJECT_BINARY_DIR})
set_tests_properties(bench_gpu PROPERTIES LABELS gpu SKIP_RETURN_CODE 77 TIMEOUT 400)
