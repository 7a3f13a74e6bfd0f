# scripts/fuzz builds these with libFuzzer, which needs Clang. Any other build links them with replay.cc, when
# asked for the target `fuzzers`. They open no socket.
add_custom_target(fuzzers)
add_compile_options($<$<AND:$<COMPILE_LANGUAGE:CXX>,$<NOT:$<BOOL:${ARX_LIBFUZZER}>>>:-O0>)
set(common arx_say clock_gettime nanosleep) # outside.cc

# fuzz_target(NAME SOURCES file... [LIBRARIES lib...] [WRAPS function...])
function(fuzz_target name)
  cmake_parse_arguments(arg "" "" "SOURCES;LIBRARIES;WRAPS" ${ARGN})
  add_executable(fuzz_${name} EXCLUDE_FROM_ALL ${name}.cc ${arg_SOURCES})
  target_link_libraries(fuzz_${name} PRIVATE fuzz_common ${arg_LIBRARIES})
  list(TRANSFORM arg_WRAPS PREPEND LINKER:--wrap=)
  target_link_options(fuzz_${name} PRIVATE $<$<BOOL:${ARX_LIBFUZZER}>:-fsanitize=fuzzer> ${arg_WRAPS})
  add_dependencies(fuzzers fuzz_${name})
endfunction()

add_library(fuzz_common STATIC EXCLUDE_FROM_ALL flows.cc outside.cc $<$<NOT:$<BOOL:${ARX_LIBFUZZER}>>:replay.cc>)

fuzz_target(fabric SOURCES host.c LIBRARIES transport_world)

fuzz_target(coder SOURCES ../collectives/coder_cpu.cpp LIBRARIES arx_reference)
set_source_files_properties(../collectives/coder_cpu.cpp PROPERTIES
  COMPILE_OPTIONS $<$<BOOL:${ARX_LIBFUZZER}>:-fsanitize=fuzzer-no-link>)

# Its own sockets take the place of the archives' members, or are wrapped round what cannot be left out.
fuzz_target(meetings SOURCES meetings_inside.c ${PROJECT_SOURCE_DIR}/bench/fatal.c ${PROJECT_SOURCE_DIR}/bench/team.c
  LIBRARIES arx_job arx_setup
  WRAPS ${common} getrandom setup_read_link socket connect accept4 getsockname send recv)

# These take the product's code without its fabric, so a call that they do not stand in for does not link.
set(below $<TARGET_OBJECTS:arx_base> $<TARGET_OBJECTS:arx_topology>)
fuzz_target(status SOURCES ${below} LIBRARIES $<TARGET_FILE:arx_status> arx_launch
  WRAPS ${common} arx_ports_list_interfaces fopen ppoll recv)
fuzz_target(doctor SOURCES ${below} LIBRARIES $<TARGET_FILE:arx_doctor> $<TARGET_FILE:arx_cluster> arx_launch WRAPS ${common} socket bind)
fuzz_target(ranks SOURCES notes.c ${below} $<TARGET_OBJECTS:arx_collectives> WRAPS ${common})
add_dependencies(fuzz_status arx_status)
add_dependencies(fuzz_doctor arx_doctor)

# A track with no legs adds 0 to a null pointer, which only Clang's sanitizer minds.
if(ARX_SANITIZE AND CMAKE_C_COMPILER_ID STREQUAL Clang)
  target_compile_options(arx_collectives PRIVATE -fno-sanitize=pointer-overflow)
endif()
