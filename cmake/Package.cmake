# What other projects and shells need: libarx's soname, a CMake package, a pkg-config file, completion and a man page.
if(TARGET arx)
  # The soname changes only when a program that was linked with an earlier release would break. The interposer,
  # the benchmark and the Python package open the library by this name.
  set_target_properties(arx PROPERTIES SOVERSION 0)
  if(NOT SKBUILD) # a wheel holds each symbolic link as a copy
    set_target_properties(arx PROPERTIES VERSION ${PROJECT_VERSION})
  endif()

  # Both files find the rest from their own folder, so an installation can be moved.
  file(RELATIVE_PATH ARX_LIB_TO_INCLUDE ${CMAKE_INSTALL_FULL_LIBDIR} ${CMAKE_INSTALL_FULL_INCLUDEDIR})
  configure_file(cmake/arx-config.cmake.in package/arx-config.cmake @ONLY)
  configure_file(cmake/arx.pc.in package/arx.pc @ONLY)
  include(CMakePackageConfigHelpers)
  write_basic_package_version_file(package/arx-config-version.cmake COMPATIBILITY SameMajorVersion)
  install(FILES ${PROJECT_BINARY_DIR}/package/arx-config.cmake ${PROJECT_BINARY_DIR}/package/arx-config-version.cmake
          DESTINATION ${CMAKE_INSTALL_LIBDIR}/cmake/arx)
  install(FILES ${PROJECT_BINARY_DIR}/package/arx.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
endif()

# A wheel's prefix is the package's folder, where neither man nor bash looks. Its data folder is the environment's.
set(share ${CMAKE_INSTALL_DATADIR})
set(man ${CMAKE_INSTALL_MANDIR})
if(SKBUILD)
  set(share ${SKBUILD_DATA_DIR}/share)
  set(man ${share}/man)
endif()
install(FILES cli/completion.bash DESTINATION ${share}/bash-completion/completions RENAME arx)

# The page is made from the built program's --help, so that program must run here.
if(CMAKE_CROSSCOMPILING AND NOT CMAKE_CROSSCOMPILING_EMULATOR)
  message(WARNING "This cross build will have no man page. For one, set CMAKE_CROSSCOMPILING_EMULATOR, as to qemu-aarch64.")
elseif(NOT ARX_SANITIZE)
  set(page ${PROJECT_BINARY_DIR}/package/arx.1)
  file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/package)
  add_custom_command(OUTPUT ${page}
                     COMMAND ${CMAKE_CURRENT_LIST_DIR}/man-page $<TARGET_FILE:arx_cli> ${page} ${CMAKE_CROSSCOMPILING_EMULATOR}
                     DEPENDS arx_cli $<TARGET_NAME_IF_EXISTS:arx_bench> ${CMAKE_CURRENT_LIST_DIR}/man-page VERBATIM)
  add_custom_target(arx_man_page ALL DEPENDS ${page})
  install(FILES ${page} DESTINATION ${man}/man1)
endif()

install(FILES cmake/NOTICE DESTINATION ${CMAKE_INSTALL_DOCDIR})
