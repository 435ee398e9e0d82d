farspan_test(unit
  SOURCES base_test.cpp channel_test.cpp codec_test.cpp dpdk_test.cpp heartbeat_test.cpp
          placement_test.cpp records_test.cpp stripes_test.cpp rails_test.cpp rdma_test.cpp
          write_order_test.cpp
  USES farspan_api farspan_client farspan_node farspan_test_support)
target_link_libraries(unit_test PRIVATE farspan_topology ${CMAKE_DL_LIBS})
add_dependencies(unit_test farspan_nvml_double)
target_compile_definitions(unit_test PRIVATE NVML_DOUBLE_PATH="$<TARGET_FILE:farspan_nvml_double>")
