add_compile_options($<$<COMPILE_LANGUAGE:CXX>:-ffp-contract=off>) # the reference spells out every rounding
if(NOT ARX_SANITIZE)
  add_compile_definitions(CPU_BLOCK_THREADS=4) # see cpu_block.h
endif()

add_library(arx_reference STATIC coder_reference.cpp data.cpp reference.cpp)

# The C API with the kernels' code on the CPU.
add_library(arx_on_cpu STATIC cpu_device.cpp)
target_link_libraries(arx_on_cpu PUBLIC arx_collectives arx_reference)
target_link_options(arx_on_cpu INTERFACE "LINKER:--wrap=arx_init_exchange")

arx_add_test(collectives_unit OPTIMIZED
  SOURCES coder_cpu.cpp coder_test.cpp hold_test.cpp plan_test.cpp reference_test.cpp schedule_test.cpp
  LIBRARIES arx_on_cpu LABELS unit)

add_library(arx_job_of_ranks STATIC job.cpp)

# One set of cases, as a program for each device. tests/rig/ranks starts it once on every box.
add_library(arx_cases OBJECT
  coded_cases.cpp exact_cases.cpp failure_cases.cpp flagless_cases.cpp harness.cpp order_cases.cpp reduce_cases.cpp)
target_link_libraries(arx_cases PUBLIC arx_job_of_ranks arx_reference arx_fabric GTest::gtest ${CMAKE_DL_LIBS})

add_executable(collectives_cpu backend_cpu.cpp injected_cases.cpp)
target_link_options(collectives_cpu PRIVATE "LINKER:--wrap=arx_send,--wrap=arx_recv,--wrap=arx_test,--wrap=arx_fit_tuning"
  "LINKER:--wrap=arx_probe_rounds,--wrap=arx_probe_links")
target_link_libraries(collectives_cpu PRIVATE arx_cases arx_on_cpu)
add_dependencies(collectives_cpu arx_wire)

set(rig ${PROJECT_SOURCE_DIR}/tests/rig)

function(add_cpu_run name link cabling boxes filter)
  add_test(NAME collectives_${name} COMMAND ${rig}/ranks --build ${PROJECT_BINARY_DIR} --timeout 240
    --link ${link} ${cabling} ${boxes} $<TARGET_FILE:collectives_cpu> --gtest_filter=${filter})
  set(environment WIRE_IDLE=nap ARX_IDLE_SPIN_MS=0 ARX_LANE_TIMEOUT_MS=30000 ARX_TIMEOUT_S=125
    CABLE=${rig}/cable ${ARGN})
  set_tests_properties(collectives_${name} PROPERTIES
    LABELS net TIMEOUT 300 SKIP_RETURN_CODE 77 ENVIRONMENT "${environment}")
endfunction()

# In parts, so that each stays far inside the time limit under ThreadSanitizer.
add_cpu_run(ring_4 wire ring 4 -Fault.*:*Dozens*:Coded.*:Failure.*)
add_cpu_run(ring_4_coded wire ring 4 Coded.*-*Dozens*)
add_cpu_run(ring_4_failures wire ring 4 Failure.*-*Dozens*)
add_cpu_run(coded wire ring 4 Exact.*:Fused.*:Failure.APos* ARX_CODING=always)
add_cpu_run(coded_ring_6 wire ring 6 Coded.EveryKind*)
add_cpu_run(shuffled wire ring 4
  Exact.Every*:Exact.Many*:Flagless.*:Coded.Every*:Order.Long*:Order.GraphsOf*:Fused.Moe*:Fused.NormOfFew*
  WIRE_FAULTS=shuffle=1)
add_cpu_run(end_context wire ring 3 Fault.AHeldCall*)
add_cpu_run(held_at_exit wire ring 2 Fault.AnExitDoesNot*)
add_cpu_run(switch_3 wire switch 3 Exact.*:Fused.*:*Dozens*)
add_cpu_run(tcp_2 tcp switch 2 Exact.*:Coded.*:Flagless.*:Failure.*-*Missing*)
add_cpu_run(tcp_7 tcp switch 7 Groups.EverySize)
add_cpu_run(chain_5 wire chain 5 Exact.ManyRounds*)
add_cpu_run(ring_8 wire ring 8 Exact.ManyRoundsInTwoShots:Groups.EveryOtherBox)
add_cpu_run(ring_16 wire ring 16 Groups.EverySize)
add_cpu_run(pulled_cable wire ring 4 Fault.APulledCable* ARX_LANE_TIMEOUT_MS=2000 WIRE_FAULTS=shuffle=2)
add_cpu_run(over_the_lan wire chain 3 Fault.APulledCable* ARX_LANE_TIMEOUT_MS=2000) # a chain has no other route
add_cpu_run(dropped_packets wire ring 4 Fault.DroppedPackets* ARX_LANE_TIMEOUT_MS=2000)
add_cpu_run(killed_rank wire ring 4 Fault.AKilledRank* ARX_LANE_TIMEOUT_MS=2000 ARX_TIMEOUT_S=5)
add_cpu_run(no_memory wire ring 3 Fault.Registration*)
add_cpu_run(exit_in_failover wire ring 3 Fault.AnExitWaits* ARX_LANE_TIMEOUT_MS=2000 ARX_TIMEOUT_S=30)
add_cpu_run(idle_relay wire chain 3 Fault.ARelayLeaves* ARX_LINGER_S=2 ARX_LAN_FAILOVER=0)
add_cpu_run(fork_and_exit wire ring 4 Fault.Fork*)

if(ARX_HAVE_CUDA)
  add_executable(collectives_gpu backend_gpu.cu)
  target_link_libraries(collectives_gpu PRIVATE arx_cases arx)
  add_dependencies(collectives_gpu arx_wire)
  add_test(NAME collectives_gpu COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/gpu-check --build ${PROJECT_BINARY_DIR})
  set_tests_properties(collectives_gpu PROPERTIES LABELS gpu TIMEOUT 900 SKIP_RETURN_CODE 77)

  # gpu-check runs these.
  add_executable(coder_gpu coder_gpu.cu coder_test.cpp)
  target_link_libraries(coder_gpu PRIVATE arx_reference GTest::gtest_main)
  add_executable(coder_speed coder_speed.cu)
  target_link_libraries(coder_speed PRIVATE arx_reference)
  add_dependencies(collectives_gpu coder_gpu coder_speed)
endif()
