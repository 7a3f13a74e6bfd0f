# What arx knows of NCCL. It goes wherever arx_base goes.
target_sources(arx_base PRIVATE common.c release.c)
target_link_libraries(arx_base PUBLIC ${CMAKE_DL_LIBS})
