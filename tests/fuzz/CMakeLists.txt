# Makes the program fuzz-<name>. With another compiler than Clang it is only compiled, for
# clang-tidy.
function(farspan_fuzzer name)
  cmake_parse_arguments(PARSE_ARGV 1 fuzzer "" "" "SOURCES;USES")
  add_library(fuzz_${name} OBJECT EXCLUDE_FROM_ALL ${name}.cpp ${fuzzer_SOURCES})
  target_include_directories(fuzz_${name} PRIVATE ${PROJECT_SOURCE_DIR}/tests)
  target_link_libraries(fuzz_${name} PUBLIC ${fuzzer_USES})
  if(FARSPAN_SANITIZE MATCHES fuzzer-no-link)
    add_executable(fuzz-${name})
    target_link_libraries(fuzz-${name} PRIVATE fuzz_${name})
    target_link_options(fuzz-${name} PRIVATE -fsanitize=fuzzer)
    add_dependencies(fuzzers fuzz-${name})
  endif()
endfunction()

add_custom_target(fuzzers)
add_library(fuzz_harness STATIC EXCLUDE_FROM_ALL harness.cpp)
target_link_libraries(fuzz_harness PUBLIC farspan_base)

farspan_fuzzer(readers USES farspan_advice nlohmann_json::nlohmann_json pugixml::pugixml)
farspan_fuzzer(requests SOURCES ../tenancy/line.cpp USES fuzz_harness farspan_node farspan_topology)
farspan_fuzzer(replies USES fuzz_harness farspan_transport)
farspan_fuzzer(catalog USES fuzz_harness farspan_control)
farspan_fuzzer(spill USES fuzz_harness farspan_node farspan_topology)
