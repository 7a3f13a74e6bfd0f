arx_shared_library(arx_net nccl-net-arx exports.map alias.c costs.c interposed.c plugin.c vote.c)
target_link_libraries(arx_net PRIVATE arx_fabric Threads::Threads ${CMAKE_DL_LIBS})

# See alias.c.
add_library(arx_net_alias SHARED alias_library.c)
set_target_properties(arx_net_alias PROPERTIES
  OUTPUT_NAME nccl-net
  LIBRARY_OUTPUT_DIRECTORY ${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/arx
  INSTALL_RPATH "$ORIGIN/..")
target_link_libraries(arx_net_alias PRIVATE -Wl,--no-as-needed arx_net)
install(TARGETS arx_net_alias LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR}/arx)
