add_subdirectory(doctor)

add_executable(arx_cli bench.c commands.c environment.c launch.c main.c relay.c settings.c)
set_target_properties(arx_cli PROPERTIES OUTPUT_NAME arx)
target_compile_definitions(arx_cli PRIVATE ARX_BIN_TO_LIB="${ARX_BIN_TO_LIB}")
target_link_libraries(arx_cli PRIVATE arx_doctor arx_tuner_policy arx_fabric Threads::Threads)
install(TARGETS arx_cli RUNTIME DESTINATION ${CMAKE_INSTALL_BINDIR})
