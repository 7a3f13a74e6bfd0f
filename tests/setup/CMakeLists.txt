add_test(NAME setup_test COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/setup_test.py $<TARGET_FILE:arx_cli>
                                 $<TARGET_FILE_DIR:arx_wire> $<TARGET_FILE_DIR:arx_net> ${MOCKS})
set_tests_properties(setup_test PROPERTIES LABELS net SKIP_RETURN_CODE 77 TIMEOUT 600)
