farspan_gpu_test(gpu
  SOURCES failure_test.cpp fixture.cpp pinned_test.cpp queue_test.cpp stream_test.cpp
          transfer_test.cpp
  USES farspan_api)
add_dependencies(gpu_test farspan_command)
get_target_property(has_kernels farspan_device FARSPAN_HAS_KERNELS)
if(has_kernels)
  target_compile_definitions(gpu_test PRIVATE FARSPAN_HAS_KERNELS)
endif()

# The yardstick that the GPU bundle prints beside `farspan bench io`.
add_executable(copy_ceiling copy_ceiling.cpp)
target_link_libraries(copy_ceiling PRIVATE farspan_device)
