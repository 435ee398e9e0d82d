farspan_test(collective
  SOURCES calls_test.cpp choice_test.cpp faults_test.cpp fixture.cpp joining_test.cpp line_test.cpp
          reduce_test.cpp runner_test.cpp schedule_test.cpp
  USES farspan_api farspan_collective farspan_checker farspan_test_support)
add_dependencies(collective_test farspan_command)

# Apart from the tests, so that it is optimised.
add_library(farspan_checker STATIC checker.cpp)
target_include_directories(farspan_checker PRIVATE ${PROJECT_SOURCE_DIR}/tests)
target_link_libraries(farspan_checker PUBLIC farspan_collective)
