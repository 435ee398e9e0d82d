find_package(GTest REQUIRED)
include(CheckLinkerFlag)
include(GoogleTest)

# There are dozens of programs, and each links most of the library.
check_linker_flag(CXX -fuse-ld=mold FARSPAN_HAS_MOLD)
if(FARSPAN_HAS_MOLD)
  add_link_options(-fuse-ld=mold)
endif()

# Makes the GoogleTest program <name>_test. Its tests carry the label <name>.
function(farspan_test name)
  cmake_parse_arguments(PARSE_ARGV 1 test "" "" "SOURCES;USES")
  add_executable(${name}_test ${test_SOURCES})
  target_include_directories(${name}_test PRIVATE ${PROJECT_SOURCE_DIR}/tests)
  target_link_libraries(${name}_test PRIVATE ${test_USES} GTest::gmock GTest::gtest_main)
  # Test code gains nothing from the optimiser, and takes three times as long to build with it.
  target_compile_options(${name}_test PRIVATE -O0)
  if(FARSPAN_SANITIZE MATCHES fuzzer-no-link)
    target_compile_options(${name}_test PRIVATE -fno-sanitize=fuzzer-no-link)
  endif()
  gtest_discover_tests(${name}_test NO_PRETTY_VALUES DISCOVERY_MODE PRE_TEST DISCOVERY_TIMEOUT 60
    PROPERTIES LABELS ${name} TIMEOUT 240)
endfunction()

foreach(folder support cuda_double unit catalog device pool paging store tenancy encryption watch
               trace gpu array rdma dpdk collective nccl demo cli machine fuzz faults project released)
  add_subdirectory(${folder})
endforeach()
