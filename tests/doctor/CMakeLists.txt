arx_add_test(doctor_unit SOURCES report_test.cc unit_test.cc LIBRARIES arx_doctor LABELS unit)

arx_add_test(doctor_test SOURCES rig_test.cc LIBRARIES arx_shell LABELS net)
add_dependencies(doctor_test mock_host mock_machine mock_nccl mock_other_plugin)

# Doctors mostly wait for each other, so the tests run in three parts at once.
add_test(NAME doctor_test_1 COMMAND doctor_test)
add_test(NAME doctor_test_2 COMMAND doctor_test)
get_test_property(doctor_test SKIP_REGULAR_EXPRESSION all_skipped)
set(shard 0)
foreach(test doctor_test doctor_test_1 doctor_test_2)
  set_tests_properties(${test} PROPERTIES LABELS net TIMEOUT 300 SKIP_REGULAR_EXPRESSION "${all_skipped}"
                                          ENVIRONMENT "GTEST_TOTAL_SHARDS=3;GTEST_SHARD_INDEX=${shard}")
  math(EXPR shard "${shard} + 1")
endforeach()

# The code under test is compiled elsewhere, and these build several times faster so.
target_compile_options(doctor_unit PRIVATE -fno-sanitize=all)
target_compile_options(doctor_test PRIVATE -fno-sanitize=all)
