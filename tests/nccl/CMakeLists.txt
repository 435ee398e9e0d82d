if(NOT TARGET farspan_nccl_tuner)
  return()
endif()

add_library(farspan_nccl_fixture STATIC fixture.cpp)
target_link_libraries(farspan_nccl_fixture
  PUBLIC farspan_test_support GTest::gmock ${CMAKE_DL_LIBS} PRIVATE nlohmann_json::nlohmann_json)
target_compile_options(farspan_nccl_fixture PRIVATE -O0)
add_dependencies(farspan_nccl_fixture farspan_command farspan_nccl_tuner farspan_nccl_profiler)

farspan_test(nccl
  SOURCES hang_test.cpp host.cpp profiler_test.cpp tuner_test.cpp USES farspan_nccl_fixture)

# Not farspan_gpu_test, since NCCL cannot run on the double of the driver.
add_executable(nccl_gpu_test real_test.cpp)
target_link_libraries(nccl_gpu_test PRIVATE farspan_nccl_fixture GTest::gtest_main)
target_compile_options(nccl_gpu_test PRIVATE -O0)
add_test(NAME gpu.nccl COMMAND nccl_gpu_test)
set_tests_properties(gpu.nccl PROPERTIES LABELS gpu TIMEOUT 600 RESOURCE_LOCK gpu
  SKIP_REGULAR_EXPRESSION "this test needs")
