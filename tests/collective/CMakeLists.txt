farspan_test(collective
  SOURCES calls_test.cpp choice_test.cpp faults_test.cpp joining_test.cpp line_test.cpp
          rdma_test.cpp reduce_test.cpp runner_test.cpp schedule_test.cpp
  USES farspan_checker farspan_group_fixture)
add_dependencies(collective_test farspan_command)

add_library(farspan_group_fixture STATIC fixture.cpp)
target_link_libraries(farspan_group_fixture
  PUBLIC farspan_api farspan_collective farspan_test_support GTest::gmock)
target_compile_options(farspan_group_fixture PRIVATE -O1)

# Apart from the tests, so that it is optimised.
add_library(farspan_checker STATIC checker.cpp)
target_include_directories(farspan_checker PRIVATE ${PROJECT_SOURCE_DIR}/tests)
target_link_libraries(farspan_checker PUBLIC farspan_collective)

# Open MPI leaks, and has races of its own.
pkg_check_modules(openmpi QUIET IMPORTED_TARGET ompi-c)
if(openmpi_FOUND AND NOT FARSPAN_SANITIZE)
  add_library(farspan_mpi INTERFACE)
  target_link_libraries(farspan_mpi INTERFACE PkgConfig::openmpi)
  target_compile_definitions(farspan_mpi INTERFACE OMPI_SKIP_MPICXX)
  add_executable(mpi_agreement mpi_agreement.cpp)
  target_link_libraries(mpi_agreement PRIVATE farspan farspan_mpi fmt::fmt)
  target_compile_options(mpi_agreement PRIVATE -O0)
endif()
