farspan_test(array_threads SOURCES threads_test.cpp USES farspan_api farspan_test_support)

if(NOT FARSPAN_SANITIZE)
  find_program(PYTHON python3 REQUIRED)
  add_test(NAME Array.model COMMAND ${PYTHON} -B ${CMAKE_CURRENT_SOURCE_DIR}/test_model.py --verbose)
  set_tests_properties(Array.model PROPERTIES LABELS array_threads TIMEOUT 240)
endif()

# Without nvcc the library refuses an array on a GPU; see tests/device/no_kernels_test.cpp.
get_target_property(has_kernels farspan_device FARSPAN_HAS_KERNELS)
if(NOT has_kernels)
  return()
endif()

set(examples ${PROJECT_SOURCE_DIR}/examples)
farspan_double_kernels(array_kernels SOURCES on_double.cpp)
target_include_directories(array_kernels PRIVATE ${examples})

farspan_gpu_test(array SOURCES array_test.cpp crossing_test.cpp feed_test.cpp ../gpu/fixture.cpp
  USES farspan_api KERNELS array_kernels)
target_include_directories(array_test PRIVATE ${examples})
add_dependencies(array_test farspan_command)
list(APPEND FARSPAN_NVCC_COMMAND -I${examples})
farspan_kernels(array_test FUNCTION farspan::test::array_image SOURCE kernels.cu
  DEPENDS bodies.hpp ${examples}/graph_search.hpp ${FARSPAN_KERNEL_HEADERS})
