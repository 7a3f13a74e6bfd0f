add_test(NAME job_test COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/job_test.py ${PROJECT_BINARY_DIR})
set_tests_properties(job_test PROPERTIES LABELS net SKIP_RETURN_CODE 77 TIMEOUT 600
                                         ENVIRONMENT "SANITIZE=${ARX_SANITIZE};PYTHONDONTWRITEBYTECODE=1")

# The examples are the same in every build.
if(NOT ARX_SANITIZE)
  foreach(example compose kubernetes)
    add_test(NAME example_${example} COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/example-check ${example})
    set_tests_properties(example_${example} PROPERTIES LABELS programs SKIP_RETURN_CODE 77 TIMEOUT 120)
  endforeach()
endif()
