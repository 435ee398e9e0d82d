# One program for each contender, so that none shares a process with another's library.
pkg_check_modules(libfabric REQUIRED IMPORTED_TARGET libfabric)
pkg_check_modules(ucx REQUIRED IMPORTED_TARGET ucx)
find_package(GTest REQUIRED)

add_library(bench_loop STATIC loop/driver.cpp loop/loop.cpp loop/memory.cpp)
target_include_directories(bench_loop PUBLIC ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(bench_loop PUBLIC farspan_base)

add_executable(bench-loop-test tests/loop_test.cpp)
target_link_libraries(bench-loop-test PRIVATE bench_loop GTest::gtest_main)

# Everything that bench/run starts.
add_custom_target(bench-programs DEPENDS bench-loop-test)

add_library(bench-unpaced MODULE contenders/unpaced.cpp)
set_target_properties(bench-unpaced PROPERTIES
  PREFIX "" LIBRARY_OUTPUT_DIRECTORY ${CMAKE_RUNTIME_OUTPUT_DIRECTORY})
add_dependencies(bench-programs bench-unpaced)

function(bench_contender name)
  add_executable(bench-${name} contenders/${name}.cpp)
  target_link_libraries(bench-${name} PRIVATE bench_loop ${ARGN})
  add_dependencies(bench-programs bench-${name})
endfunction()

bench_contender(libfabric PkgConfig::libfabric)
bench_contender(memcpy)
bench_contender(nixl ${CMAKE_DL_LIBS})
bench_contender(redis)
bench_contender(ucx PkgConfig::ucx)
bench_contender(farspan farspan_api)
add_dependencies(bench-programs farspan_command)
target_compile_definitions(bench-farspan PRIVATE FARSPAN_BENCH_VERSION="${PROJECT_VERSION}")

add_subdirectory(stores)
