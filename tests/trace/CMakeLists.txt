farspan_test(trace
  SOURCES ../pool/fixture.cpp diagnosis_test.cpp file_test.cpp relay.cpp statistics_test.cpp
  USES farspan_advice farspan_api farspan_client farspan_test_support nlohmann_json::nlohmann_json)
add_dependencies(trace_test farspan_command)

farspan_gpu_test(trace_gpu
  SOURCES ../gpu/fixture.cpp gpu_test.cpp
  USES farspan_api farspan_test_support nlohmann_json::nlohmann_json)
add_dependencies(trace_gpu_test farspan_command)
