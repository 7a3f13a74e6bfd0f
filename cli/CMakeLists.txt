# What the commands share with the benchmark, such as the environment of `arx run`.
arx_static_library(jansson libjansson-dev) # Debian's archive can be linked into programs, but not into shared objects
add_library(arx_launch STATIC commands.c environment.c options.c ../nccl/conf.c)
target_sources(arx_launch PRIVATE report/findings.c report/json.c report/table.c report/text.c)
target_compile_definitions(arx_launch PUBLIC ARX_BIN_TO_LIB="${ARX_BIN_TO_LIB}")
target_link_libraries(arx_launch PUBLIC arx_tuner_policy arx::jansson ${CMAKE_DL_LIBS})

add_subdirectory(bug_report)
add_subdirectory(doctor)
add_subdirectory(job)
add_subdirectory(setup)
add_subdirectory(status)

add_executable(arx_cli launch.c main.c relay.c settings.c)
set_target_properties(arx_cli PROPERTIES OUTPUT_NAME arx)
target_link_libraries(arx_cli PRIVATE arx_bug_report arx_job arx_doctor arx_setup arx_status arx_launch arx_fabric Threads::Threads)
install(TARGETS arx_cli RUNTIME DESTINATION ${CMAKE_INSTALL_BINDIR})
