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
foreach(double gpudev port)
  add_library(farspan_${double}_double MODULE ${double}_double.cpp)
  target_include_directories(farspan_${double}_double PRIVATE ${PROJECT_SOURCE_DIR}/tests)
  target_link_libraries(farspan_${double}_double PRIVATE PkgConfig::dpdk ${CMAKE_DL_LIBS})
  target_link_options(farspan_${double}_double PRIVATE LINKER:--as-needed)
  set_target_properties(farspan_${double}_double PROPERTIES
    LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/nic_double)
endforeach()
