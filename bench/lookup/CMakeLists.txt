find_package(CLI11 REQUIRED)

add_executable(bench-lookup EXCLUDE_FROM_ALL main.cpp ../reliability/rig.cpp)
target_include_directories(bench-lookup PRIVATE ${PROJECT_SOURCE_DIR}/bench)
target_link_libraries(bench-lookup PRIVATE farspan_api farspan_test_support CLI11::CLI11)
add_dependencies(bench-lookup farspan_command)
