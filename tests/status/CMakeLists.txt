add_executable(status_rank rank.cpp)
target_link_libraries(status_rank PRIVATE arx_job_of_ranks arx_on_cpu)
add_dependencies(status_rank arx_cli arx_wire)

set(environment PYTHONPATH=${PROJECT_SOURCE_DIR}/tests/job PYTHONDONTWRITEBYTECODE=1
                STATUS_RANK=$<TARGET_FILE:status_rank>)
add_test(NAME status_test COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/status_test.py ${PROJECT_BINARY_DIR})
# By itself, since it is skipped where promtool is missing.
add_test(NAME status_promtool COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/promtool_test.py ${PROJECT_BINARY_DIR})
set_tests_properties(status_test status_promtool PROPERTIES LABELS net SKIP_RETURN_CODE 77 TIMEOUT 600
                                                            ENVIRONMENT "${environment}")
