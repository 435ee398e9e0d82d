farspan_test(tenancy
  SOURCES ../pool/fixture.cpp quota_test.cpp shares_test.cpp tokens_test.cpp
  USES farspan_api farspan_node farspan_transport farspan_test_support)
add_dependencies(tenancy_test farspan_command)
