farspan_test(cli
  SOURCES shell.cpp bench_test.cpp collective_test.cpp files_test.cpp get_test.cpp pool_test.cpp
          put_test.cpp redundancy_test.cpp serve_test.cpp usage_test.cpp
  USES farspan_test_support farspan_files nlohmann_json::nlohmann_json)
target_compile_definitions(cli_test PRIVATE FARSPAN_DOCS="${PROJECT_SOURCE_DIR}/docs")
set_source_files_properties(bench_test.cpp PROPERTIES
  COMPILE_DEFINITIONS FARSPAN_DOUBLE_FOLDER="$<TARGET_FILE_DIR:farspan_cuda_double>")
add_dependencies(cli_test farspan_command farspan_cuda_double farspan_nccl_double)
