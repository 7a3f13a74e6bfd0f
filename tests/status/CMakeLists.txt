add_executable(status_rank rank.cpp)
target_link_libraries(status_rank PRIVATE arx_job_of_ranks arx_on_cpu)
add_dependencies(status_rank arx_cli arx_wire)

set(environment PYTHONPATH=${PROJECT_SOURCE_DIR}/tests/rig PYTEST_PLUGINS=on_boxes
                STATUS_RANK=$<TARGET_FILE:status_rank>)
# The tests mostly wait, so they run in three parts at once.
set(faults "cable or switch or one_name or collective or signal")
arx_add_pytest(status_test status_test.py ARGS -k "not (frozen or ${faults})" LABELS net ENVIRONMENT ${environment})
arx_add_pytest(status_faults status_test.py ARGS -k "${faults}" LABELS net ENVIRONMENT ${environment})
arx_add_pytest(status_frozen status_test.py ARGS -k frozen LABELS net ENVIRONMENT ${environment})
# By itself, since it is skipped where promtool is missing.
arx_add_pytest(status_promtool promtool_test.py LABELS net ENVIRONMENT ${environment})
