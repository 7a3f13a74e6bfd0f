# scripts/fuzz builds and runs these. They open no socket.
add_executable(fuzz_fabric fabric.cc host.c)
target_link_libraries(fuzz_fabric PRIVATE transport_world)
target_link_options(fuzz_fabric PRIVATE -fsanitize=fuzzer)

# Its own sockets take the place of the archives' members, or are wrapped round what cannot be left out.
add_executable(fuzz_meetings meetings.cc)
target_link_libraries(fuzz_meetings PRIVATE arx_job arx_setup)
target_link_options(fuzz_meetings PRIVATE -fsanitize=fuzzer
  "LINKER:--wrap=arx_say,--wrap=getrandom,--wrap=setup_read_link,--wrap=accept4,--wrap=getsockname")
