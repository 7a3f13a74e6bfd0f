find_package(GTest REQUIRED)

arx_add_test(tuner_test SOURCES tuner_test.cc LIBRARIES arx_tuner_policy arx_base ${CMAKE_DL_LIBS} LABELS unit)
target_compile_definitions(tuner_test PRIVATE TUNER_LIBRARY="$<TARGET_FILE:arx_tuner>")
add_dependencies(tuner_test arx_tuner)
