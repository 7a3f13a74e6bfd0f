foreach(part command ending meeting refusals)
  arx_add_pytest(job_${part} ${part}_test.py LABELS net
                 ENVIRONMENT PYTHONPATH=${PROJECT_SOURCE_DIR}/tests/rig PYTEST_PLUGINS=on_boxes)
endforeach()

# The examples are the same in every build.
if(NOT ARX_SANITIZE)
  foreach(example compose kubernetes)
    add_test(NAME example_${example} COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/example-check ${example})
    set_tests_properties(example_${example} PROPERTIES LABELS programs SKIP_RETURN_CODE 77 TIMEOUT 120)
  endforeach()
endif()
