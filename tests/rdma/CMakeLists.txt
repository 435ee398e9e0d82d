# These need Soft-RoCE, so CTest does not list them. tests/guest/test_rdma.py runs them.
add_executable(rdma_test
  ../pool/fixture.cpp ../tenancy/line.cpp bad_input_test.cpp direct_test.cpp fixture.cpp
  keys_test.cpp rails_test.cpp raw_client.cpp registration_test.cpp sharing_test.cpp
  tenants_test.cpp)
target_link_libraries(rdma_test PRIVATE
  farspan_nic_double farspan_api farspan_gpu_support GTest::gmock GTest::gtest_main)
target_compile_options(rdma_test PRIVATE -O0)
add_dependencies(rdma_test farspan_command)
get_target_property(has_kernels farspan_device FARSPAN_HAS_KERNELS)
if(has_kernels)
  target_compile_definitions(rdma_test PRIVATE FARSPAN_HAS_KERNELS)
endif()
