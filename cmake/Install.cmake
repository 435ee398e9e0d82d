# Installs the command, the shared library with its headers, and what find_package(farspan) reads.
include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/farspan)

add_library(farspan::farspan ALIAS farspan)
target_compile_features(farspan INTERFACE cxx_std_20)

install(TARGETS farspan_command)
if(TARGET farspan_run_shim)
  install(TARGETS farspan_run_shim farspan_run_heap DESTINATION lib/farspan)
endif()
if(TARGET farspan_dpdk)
  install(TARGETS farspan_dpdk DESTINATION lib/farspan)
endif()
if(TARGET farspan_nccl_tuner)
  install(TARGETS farspan_nccl_tuner farspan_nccl_profiler DESTINATION lib/farspan)
endif()
install(TARGETS farspan EXPORT farspan INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
if(FARSPAN_NBDKIT)
  install(TARGETS farspan_nbdkit DESTINATION ${CMAKE_INSTALL_LIBDIR}/nbdkit/plugins)
endif()
install(DIRECTORY ${PROJECT_SOURCE_DIR}/include/farspan TYPE INCLUDE)
install(FILES ${PROJECT_SOURCE_DIR}/LICENSE DESTINATION ${CMAKE_INSTALL_DATADIR}/doc/farspan)

# The library's dependencies are all private, so the package config has none to find.
install(EXPORT farspan NAMESPACE farspan:: FILE farspan-targets.cmake DESTINATION ${package_folder})
write_basic_package_version_file(farspan-config-version.cmake COMPATIBILITY SameMajorVersion)
install(FILES ${CMAKE_CURRENT_LIST_DIR}/farspan-config.cmake
              ${PROJECT_BINARY_DIR}/farspan-config-version.cmake
  DESTINATION ${package_folder})
