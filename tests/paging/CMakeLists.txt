add_library(farspan_traces STATIC traces.cpp)
target_include_directories(farspan_traces PUBLIC ${PROJECT_SOURCE_DIR}/tests)
target_link_libraries(farspan_traces PUBLIC farspan_api)

farspan_test(paging
  SOURCES ../pool/fixture.cpp cache_test.cpp mapping_test.cpp policy_test.cpp
  USES farspan_api farspan_paging farspan_run farspan_test_support farspan_traces)
add_dependencies(paging_test farspan_command)

add_executable(tiers_probe tiers_probe.cpp)
target_link_libraries(tiers_probe PRIVATE farspan_api)

# tests/run builds it for itself. This lets clang-tidy see it.
add_executable(habits EXCLUDE_FROM_ALL ../run/habits.cpp)
