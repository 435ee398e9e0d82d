farspan_test(encryption
  SOURCES ../pool/fixture.cpp cipher_test.cpp keys_test.cpp regions_test.cpp secrecy_test.cpp
          stores_test.cpp
  USES farspan_api farspan_node farspan_transport farspan_test_support)
add_dependencies(encryption_test farspan_command)

farspan_gpu_test(gpu_encryption SOURCES ../gpu/fixture.cpp gpu_test.cpp USES farspan_api)
add_dependencies(gpu_encryption_test farspan_command)
