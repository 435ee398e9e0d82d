farspan_gpu_test(gpu
  SOURCES cache_test.cpp failure_test.cpp fixture.cpp group_test.cpp pinned_test.cpp queue_test.cpp
          store_test.cpp stream_test.cpp transfer_test.cpp
  USES farspan_api farspan_group_fixture
  ENVIRONMENT CUDA_DOUBLE_DEVICES=4)
add_dependencies(gpu_test farspan_command farspan_nccl_double)
get_target_property(has_kernels farspan_device FARSPAN_HAS_KERNELS)
if(has_kernels)
  target_compile_definitions(gpu_test PRIVATE FARSPAN_HAS_KERNELS)
endif()

# The yardstick that the GPU bundle prints beside `farspan bench io`.
add_executable(copy_ceiling copy_ceiling.cpp)
target_link_libraries(copy_ceiling PRIVATE farspan_device)

farspan_gpu_test(managed SOURCES managed_test.cpp USES farspan_api)
# Its files need a file system that takes O_DIRECT.
farspan_gpu_test(load_file SOURCES load_file_test.cpp USES farspan_api ${CMAKE_DL_LIBS}
  ENVIRONMENT TEST_TMPDIR=${CMAKE_CURRENT_BINARY_DIR}/)
add_dependencies(managed_test farspan_old_cuda_double)
add_dependencies(load_file_test farspan_old_cuda_double)

# The example is linked with the double for its symbols, and keeps no path to it.
if(FARSPAN_CUDA_INCLUDE_DIR)
  add_executable(managed_vs_stream ${PROJECT_SOURCE_DIR}/examples/managed_vs_stream.cpp)
  target_include_directories(managed_vs_stream SYSTEM PRIVATE ${FARSPAN_CUDA_INCLUDE_DIR})
  target_link_libraries(managed_vs_stream PRIVATE farspan_api farspan_cuda_double)
  set_target_properties(managed_vs_stream PROPERTIES SKIP_BUILD_RPATH ON)
  add_dependencies(managed_vs_stream test_kernels)

  farspan_double_environment(environment test_kernels)
  add_test(NAME double.managed_vs_stream COMMAND managed_vs_stream 64)
  set(right "the sum is right\n")
  set_tests_properties(double.managed_vs_stream PROPERTIES
    LABELS double TIMEOUT 240 ENVIRONMENT "${environment}" PASS_REGULAR_EXPRESSION
    "^plain[a-z ]+: ${right}guided[a-z ]+: ${right}  [89][0-9] of 96 [a-z ]+\nstream: ${right}$")
endif()
