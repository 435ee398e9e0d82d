farspan_test(store
  SOURCES ../pool/fixture.cpp eviction_test.cpp nodes_test.cpp parts_test.cpp shipment_test.cpp
          values_test.cpp
  USES farspan_api farspan_node farspan_test_support)
add_dependencies(store_test farspan_command)

add_executable(farspan-store-faults faults.cpp)
target_link_libraries(farspan-store-faults PRIVATE farspan_api farspan_test_support)
add_dependencies(farspan-store-faults farspan_command)
add_test(NAME store.faults COMMAND farspan-store-faults 200000)
set_tests_properties(store.faults PROPERTIES LABELS store TIMEOUT 240)
