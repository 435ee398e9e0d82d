find_package(CLI11 REQUIRED)

add_executable(bench-paging EXCLUDE_FROM_ALL main.cpp ../reliability/rig.cpp)
target_include_directories(bench-paging PRIVATE ${PROJECT_SOURCE_DIR}/bench)
target_link_libraries(bench-paging
  PRIVATE farspan_api farspan_test_support farspan_traces CLI11::CLI11)
add_dependencies(bench-paging farspan_command)
