add_library(bench_store_loop STATIC loop.cpp)
target_link_libraries(bench_store_loop PUBLIC bench_loop)

# Everything that bench/store starts.
add_custom_target(bench-store-programs DEPENDS bench-unpaced farspan_command)

add_library(bench-store-bridge MODULE bridge.cpp)
target_link_libraries(bench-store-bridge PRIVATE bench_store_loop)
set_target_properties(bench-store-bridge PROPERTIES
  PREFIX "" LIBRARY_OUTPUT_DIRECTORY ${CMAKE_RUNTIME_OUTPUT_DIRECTORY})
add_dependencies(bench-store-programs bench-store-bridge)

foreach(name farspan memcached redis)
  add_executable(bench-store-${name} ${name}.cpp)
  target_link_libraries(bench-store-${name} PRIVATE bench_store_loop)
  add_dependencies(bench-store-programs bench-store-${name})
endforeach()
target_link_libraries(bench-store-farspan PRIVATE farspan_api)
target_compile_definitions(bench-store-farspan PRIVATE FARSPAN_BENCH_VERSION="${PROJECT_VERSION}")

target_sources(bench-loop-test PRIVATE ../tests/store_loop_test.cpp)
target_link_libraries(bench-loop-test PRIVATE bench_store_loop)
