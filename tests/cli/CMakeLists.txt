find_package(GTest REQUIRED)
find_file(ARX_REAL_NCCL libnccl.so.2 HINTS ENV CUDA_HOME /usr/local/cuda /usr
          PATH_SUFFIXES lib lib64 lib/${CMAKE_LIBRARY_ARCHITECTURE} DOC "An NCCL to check the interposer against")

arx_add_test(cli_test SOURCES command_test.cc loading_test.cc LABELS programs)
target_compile_definitions(
  cli_test
  PRIVATE ARX_PROGRAM="$<TARGET_FILE:arx_cli>" ARX_LIBRARIES="$<TARGET_FILE_DIR:arx_interposer>"
          ARX_BIN_TO_LIB="${ARX_BIN_TO_LIB}" MOCKS="$<TARGET_FILE_DIR:mock_host>" REAL_NCCL="${ARX_REAL_NCCL}"
          SOURCE_ROOT="${PROJECT_SOURCE_DIR}" SANITIZE="${ARX_SANITIZE}")
add_dependencies(cli_test arx_cli arx_interposer arx_net arx_tuner mock_host)

add_test(NAME cli_relay COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/relay_test.sh ${PROJECT_BINARY_DIR})
set_tests_properties(cli_relay PROPERTIES LABELS net SKIP_RETURN_CODE 77 TIMEOUT 120)
