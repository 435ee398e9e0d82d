find_package(CLI11 REQUIRED)

add_executable(bench-scale EXCLUDE_FROM_ALL
  bottlenecks.cpp growth.cpp locks.cpp main.cpp ../reliability/rig.cpp)
target_include_directories(bench-scale PRIVATE ${PROJECT_SOURCE_DIR}/bench)
target_link_libraries(bench-scale
  PRIVATE farspan_api farspan_test_support CLI11::CLI11 ${CMAKE_DL_LIBS})
add_dependencies(bench-scale farspan_command)
