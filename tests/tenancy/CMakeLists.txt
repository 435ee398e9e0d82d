farspan_test(tenancy
  SOURCES ../cli/shell.cpp ../pool/fixture.cpp apart_test.cpp capture_test.cpp commands_test.cpp
          line.cpp quota_test.cpp readers_test.cpp reuse_test.cpp shares_test.cpp strangers_test.cpp
          tokens_test.cpp
  USES farspan_api farspan_node farspan_transport farspan_test_support nlohmann_json::nlohmann_json)
add_dependencies(tenancy_test farspan_command)
