# These need a switch and a namespace, so CTest does not list them. test_dpdk.py runs them.
if(NOT TARGET farspan_dpdk)
  return()
endif()

add_executable(dpdk-switch switch.cpp)
target_link_libraries(dpdk-switch PRIVATE farspan_transport)
farspan_off_the_data_path(dpdk-switch)

add_executable(dpdk_test network_test.cpp ../pool/fixture.cpp)
target_link_libraries(dpdk_test
  PRIVATE farspan_api farspan_test_support GTest::gmock GTest::gtest_main)
target_compile_options(dpdk_test PRIVATE -O0)
add_dependencies(dpdk_test farspan_command dpdk-switch)

# Its tests are listed only by with-dpdk.
target_sources(gpu_test PRIVATE gpudev_test.cpp)

pkg_check_modules(dpdk REQUIRED QUIET IMPORTED_TARGET libdpdk)
add_library(farspan_gpudev_double MODULE gpudev_double.cpp)
target_include_directories(farspan_gpudev_double PRIVATE ${PROJECT_SOURCE_DIR}/tests)
target_link_libraries(farspan_gpudev_double PRIVATE PkgConfig::dpdk ${CMAKE_DL_LIBS})
target_link_options(farspan_gpudev_double PRIVATE LINKER:--as-needed)
set_target_properties(farspan_gpudev_double PROPERTIES
  LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/nic_double)
