set(environment PYTHONPATH=${PROJECT_SOURCE_DIR}/tests/rig PYTEST_PLUGINS=on_boxes
                STATUS_RANK=$<TARGET_FILE:status_rank>)
foreach(part command ending meeting script variables)
  arx_add_pytest(job_${part} ${part}_test.py LABELS net ENVIRONMENT ${environment})
endforeach()
# A launcher that refuses stays for seconds to tell the others, so these run in two parts at once.
arx_add_pytest(job_refusals refusals_test.py ARGS -k "not (head or another)" LABELS net ENVIRONMENT ${environment})
arx_add_pytest(job_refusals_1 refusals_test.py ARGS -k "head or another" LABELS net ENVIRONMENT ${environment})

if(NOT ARX_SANITIZE)
  arx_add_pytest(job_serving serving_test.py LABELS net ENVIRONMENT ${environment})
  arx_add_pytest(job_starts starts_test.py LABELS net ENVIRONMENT ${environment} TIMEOUT 3600)
  # These need PyTorch and the like, and are skipped without them.
  arx_add_pytest(job_overlap overlap_test.py LABELS programs ENVIRONMENT ${environment})
  arx_add_pytest(job_frameworks frameworks_test.py LABELS net ENVIRONMENT ${environment} TIMEOUT 1800)
endif()

# The examples are the same in every build.
if(NOT ARX_SANITIZE)
  foreach(example compose kubernetes)
    add_test(NAME example_${example} COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/example-check ${example})
    set_tests_properties(example_${example} PROPERTIES LABELS programs SKIP_RETURN_CODE 77 TIMEOUT 120)
  endforeach()
endif()
