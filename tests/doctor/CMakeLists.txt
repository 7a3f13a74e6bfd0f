add_library(doctor_stand_in SHARED stand_in.c)
set_target_properties(doctor_stand_in PROPERTIES OUTPUT_NAME cuda SOVERSION 1
                                                 LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/stand_in)

arx_add_test(doctor_unit SOURCES unit_test.cc LIBRARIES arx_doctor LABELS unit)

arx_add_test(doctor_test SOURCES rig_test.cc LABELS net)
target_compile_definitions(
  doctor_test PRIVATE ARX_PROGRAM="$<TARGET_FILE:arx_cli>" BUILD_TREE="${PROJECT_BINARY_DIR}"
                      SOURCE_ROOT="${PROJECT_SOURCE_DIR}" STAND_IN="$<TARGET_FILE_DIR:doctor_stand_in>")
add_dependencies(doctor_test arx_cli arx_net arx_tuner arx_interposer arx_wire doctor_stand_in)

# Doctors mostly wait for each other, so the tests run in three parts at once.
add_test(NAME doctor_test_1 COMMAND doctor_test)
add_test(NAME doctor_test_2 COMMAND doctor_test)
set(shard 0)
foreach(test doctor_test doctor_test_1 doctor_test_2)
  set_tests_properties(${test} PROPERTIES LABELS net TIMEOUT 300 SKIP_REGULAR_EXPRESSION "\\[  SKIPPED \\]"
                                          ENVIRONMENT "GTEST_TOTAL_SHARDS=3;GTEST_SHARD_INDEX=${shard}")
  math(EXPR shard "${shard} + 1")
endforeach()

# The code under test is compiled elsewhere, and these build several times faster so.
target_compile_options(doctor_unit PRIVATE -fno-sanitize=all)
target_compile_options(doctor_test PRIVATE -fno-sanitize=all)
