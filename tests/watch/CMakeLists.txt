farspan_test(watch
  SOURCES ../pool/fixture.cpp activity_test.cpp figures_test.cpp
          ${PROJECT_SOURCE_DIR}/src/cli/top_frame.cpp
  USES farspan_api farspan_node farspan_test_support)
add_dependencies(watch_test farspan_command)

find_program(PYTHON python3 REQUIRED)
foreach(subject probes prometheus top)
  add_test(NAME Watch.${subject}
    COMMAND ${PYTHON} -B ${CMAKE_CURRENT_SOURCE_DIR}/test_${subject}.py --verbose)
  set_tests_properties(Watch.${subject} PROPERTIES LABELS watch TIMEOUT 240
    ENVIRONMENT COMMAND_UNDER_TEST=$<TARGET_FILE:farspan_command>)
endforeach()
