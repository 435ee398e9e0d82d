farspan_test(pool
  SOURCES fixture.cpp catalog_test.cpp dock_test.cpp drain_test.cpp integrity_test.cpp
          lease_test.cpp lookup_test.cpp random_test.cpp redundancy_test.cpp region_test.cpp relay_test.cpp
          repair_test.cpp rolling_test.cpp spill_slab_test.cpp spill_test.cpp stream_test.cpp
          transfer_test.cpp waiting_test.cpp wire_test.cpp
  USES farspan_api farspan_node farspan_transport farspan_test_support)
add_dependencies(pool_test farspan_command)
