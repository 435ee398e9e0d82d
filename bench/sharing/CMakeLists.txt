find_package(CLI11 REQUIRED)

add_executable(bench-sharing EXCLUDE_FROM_ALL
  main.cpp costs.cpp crowd.cpp fairness.cpp site.cpp
  ../reliability/rig.cpp ${PROJECT_SOURCE_DIR}/tests/faults/network.cpp)
target_include_directories(bench-sharing PRIVATE ${PROJECT_SOURCE_DIR}/bench)
target_link_libraries(bench-sharing
  PRIVATE farspan_bench_io farspan_transport farspan_test_support OpenSSL::Crypto CLI11::CLI11)
add_dependencies(bench-sharing farspan_command)
