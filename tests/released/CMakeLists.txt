farspan_test(released SOURCES formats_test.cpp USES farspan_protocol)
target_compile_definitions(released_test PRIVATE SOURCE_FOLDER="${PROJECT_SOURCE_DIR}")

find_program(PYTHON python3 REQUIRED)
add_test(NAME Released.names COMMAND ${PYTHON} -B ${CMAKE_CURRENT_SOURCE_DIR}/test_names.py --verbose)
set_tests_properties(Released.names PROPERTIES LABELS released TIMEOUT 240
  ENVIRONMENT BUILD_FOLDER=${PROJECT_BINARY_DIR})
