# In a folder of its own, so that only LD_LIBRARY_PATH selects it.
add_library(farspan_nvml_double SHARED nvml_double.cpp)
target_include_directories(farspan_nvml_double
  PRIVATE ${PROJECT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(farspan_nvml_double PRIVATE nlohmann_json::nlohmann_json)
target_compile_options(farspan_nvml_double PRIVATE -O0)
set_target_properties(farspan_nvml_double PROPERTIES
  OUTPUT_NAME nvidia-ml SOVERSION 1 LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/nvml_double)

farspan_test(machine SOURCES fabric_test.cpp USES farspan_advice)
