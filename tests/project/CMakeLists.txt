find_program(PYTHON python3 REQUIRED)

foreach(subject install layers scripts)
  add_test(NAME Project.${subject}
    COMMAND ${PYTHON} -B ${CMAKE_CURRENT_SOURCE_DIR}/test_${subject}.py --verbose)
  set_tests_properties(Project.${subject} PROPERTIES LABELS project TIMEOUT 240)
endforeach()

set_property(TEST Project.install PROPERTY ENVIRONMENT
  BUILD_FOLDER=${PROJECT_BINARY_DIR} VERSION=${PROJECT_VERSION} CMAKE=${CMAKE_COMMAND}
  CMAKE_GENERATOR=${CMAKE_GENERATOR} CXX=${CMAKE_CXX_COMPILER} NBDKIT=${FARSPAN_NBDKIT})
if(FARSPAN_SANITIZE)
  set_property(TEST Project.install APPEND PROPERTY ENVIRONMENT
    CXXFLAGS=-fsanitize=${FARSPAN_SANITIZE})
endif()
