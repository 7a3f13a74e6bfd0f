find_file(ARX_REAL_NCCL libnccl.so.2 HINTS ENV CUDA_HOME /usr/local/cuda /usr
          PATH_SUFFIXES lib lib64 lib/${CMAKE_LIBRARY_ARCHITECTURE} DOC "An NCCL to check the interposer against")

arx_add_test(cli_test SOURCES command_test.cc loading_test.cc LIBRARIES arx_shell LABELS programs)
target_compile_definitions(cli_test PRIVATE ARX_LIBRARIES="$<TARGET_FILE_DIR:arx_interposer>" SANITIZE="${ARX_SANITIZE}"
                                            ARX_BIN_TO_LIB="${ARX_BIN_TO_LIB}" REAL_NCCL="${ARX_REAL_NCCL}")
add_dependencies(cli_test mock_host)

add_test(NAME cli_relay COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/relay_test.sh ${PROJECT_BINARY_DIR})
set_tests_properties(cli_relay PROPERTIES LABELS net SKIP_RETURN_CODE 77 TIMEOUT 120)
