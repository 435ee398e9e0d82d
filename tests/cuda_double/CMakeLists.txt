add_library(cuda_double_objects OBJECT
  call.cpp cufile.cpp managed.cpp memory.cpp place.cpp platform.cpp rdma.cpp streams.cpp sum.cpp
  work.cpp)
target_include_directories(cuda_double_objects
  PRIVATE ${PROJECT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR}/src ${PROJECT_SOURCE_DIR}/tests)
target_link_libraries(cuda_double_objects PRIVATE fmt::fmt Threads::Threads ${CMAKE_DL_LIBS})
set_target_properties(cuda_double_objects PROPERTIES UNITY_BUILD OFF)

# In a folder of its own, so that only LD_LIBRARY_PATH selects it.
function(farspan_driver_double target folder)
  add_library(${target} SHARED)
  target_link_libraries(${target} PRIVATE cuda_double_objects)
  set_target_properties(${target} PROPERTIES
    OUTPUT_NAME cuda SOVERSION 1 LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/${folder})
  # It stands in for libcufile too.
  add_custom_command(TARGET ${target} POST_BUILD COMMAND ${CMAKE_COMMAND} -E create_symlink
    libcuda.so.1 ${PROJECT_BINARY_DIR}/${folder}/libcufile.so.0)
endfunction()

farspan_driver_double(farspan_cuda_double cuda_double)
# Without the functions that are optional.
farspan_driver_double(farspan_old_cuda_double cuda_double/old)
target_link_options(farspan_old_cuda_double
  PRIVATE LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/old_driver.map)

add_library(farspan_nccl_double SHARED nccl.cpp)
target_link_libraries(farspan_nccl_double PRIVATE farspan_codec farspan_device)
target_compile_options(farspan_nccl_double PRIVATE -O0)
target_link_options(farspan_nccl_double PRIVATE LINKER:--exclude-libs,ALL)
set_target_properties(farspan_nccl_double PROPERTIES
  OUTPUT_NAME nccl SOVERSION 2 LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/cuda_double)

# Link or preload it, to let Soft-RoCE reach the double's device memory.
add_library(farspan_nic_double SHARED nic.cpp)
target_include_directories(farspan_nic_double PRIVATE ${PROJECT_SOURCE_DIR}/tests)
target_include_directories(farspan_nic_double SYSTEM PRIVATE ${VERBS_INCLUDE_DIR})
target_link_libraries(farspan_nic_double PRIVATE Threads::Threads ${CMAKE_DL_LIBS})
# Programs find its functions by dlsym, so the linker sees no need for it.
target_link_options(farspan_nic_double INTERFACE LINKER:--no-as-needed)
set_target_properties(farspan_nic_double PROPERTIES
  LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/nic_double)
add_dependencies(farspan_nic_double farspan_cuda_double)

add_library(farspan_gpu_support STATIC gpu_support.cpp)
target_link_libraries(farspan_gpu_support
  PUBLIC farspan_device farspan_test_support PRIVATE ${CMAKE_DL_LIBS})

# Builds the plug-in <target>, which gives the double the host bodies of kernels (kernels.hpp).
function(farspan_double_kernels target)
  cmake_parse_arguments(PARSE_ARGV 1 plugin "" "" "SOURCES;USES")
  add_library(${target} MODULE ${plugin_SOURCES})
  target_include_directories(${target} PRIVATE
    ${PROJECT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR}/src ${PROJECT_SOURCE_DIR}/tests)
  target_link_libraries(${target} PRIVATE ${plugin_USES})
  set_target_properties(${target} PROPERTIES
    LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/cuda_double)
endfunction()

# Sets <variable> to the NAME=VALUE list that runs a program on the double, with the plug-in
# targets that follow.
function(farspan_double_environment variable)
  list(TRANSFORM ARGN REPLACE ".+" "$<TARGET_FILE:\\0>" OUTPUT_VARIABLE plugins)
  list(JOIN plugins ":" plugins)
  set(${variable} "LD_LIBRARY_PATH=${PROJECT_BINARY_DIR}/cuda_double"
      "CUDA_DOUBLE_KERNELS=${plugins}" CUDA_VISIBLE_DEVICES=0,1 FARSPAN_REQUIRE_GPU=1 PARENT_SCOPE)
endfunction()

# Makes the GoogleTest program <name>_test, whose fixtures derive from test::GpuTest, and registers
# it twice. On the double each test is "double.<test>", with the label double. On the
# real driver the whole program is "gpu.<name>", with the label gpu and without the suites named
# *OnDouble*; it skips if there is no GPU, unless FARSPAN_REQUIRE_GPU is set.
# KERNELS lists targets of farspan_double_kernels. ENVIRONMENT lists NAME=VALUE for the runs on the
# double. DOUBLE_ONLY leaves out the real driver.
function(farspan_gpu_test name)
  cmake_parse_arguments(PARSE_ARGV 1 test "DOUBLE_ONLY" "" "SOURCES;USES;KERNELS;ENVIRONMENT")
  add_executable(${name}_test ${test_SOURCES})
  target_link_libraries(${name}_test
    PRIVATE ${test_USES} farspan_gpu_support GTest::gmock GTest::gtest_main)
  target_compile_options(${name}_test PRIVATE -O0)
  add_dependencies(${name}_test farspan_cuda_double ${test_KERNELS})

  gtest_discover_tests(${name}_test TEST_PREFIX double. TEST_LIST ${name}_on_double
    NO_PRETTY_VALUES DISCOVERY_MODE PRE_TEST DISCOVERY_TIMEOUT 60 PROPERTIES TIMEOUT 240)
  # gtest_discover_tests cannot pass on a property that is a list.
  farspan_double_environment(environment ${test_KERNELS})
  list(APPEND environment ${test_ENVIRONMENT})
  set(script ${CMAKE_CURRENT_BINARY_DIR}/${name}_on_double.cmake)
  file(GENERATE OUTPUT ${script} CONTENT "if(${name}_on_double)
  set_tests_properties(\${${name}_on_double} PROPERTIES
    LABELS double ENVIRONMENT \"${environment}\")
endif()\n")
  set_property(DIRECTORY APPEND PROPERTY TEST_INCLUDE_FILES ${script})

  if(NOT test_DOUBLE_ONLY)
    add_test(NAME gpu.${name} COMMAND ${name}_test --gtest_filter=-*OnDouble*)
    set_tests_properties(gpu.${name} PROPERTIES LABELS gpu TIMEOUT 600 RESOURCE_LOCK gpu
      SKIP_REGULAR_EXPRESSION "this test needs a GPU")
  endif()
endfunction()

farspan_double_kernels(test_kernels SOURCES test_kernels.cpp)
farspan_gpu_test(cuda_double DOUBLE_ONLY SOURCES model_test.cpp rules_test.cpp KERNELS test_kernels)

# It needs Soft-RoCE and the checksum kernel, so CTest does not list it.
get_target_property(has_kernels farspan_device FARSPAN_HAS_KERNELS)
if(has_kernels)
  add_executable(nic_double_test nic_test.cpp)
  target_include_directories(nic_double_test SYSTEM PRIVATE ${VERBS_INCLUDE_DIR})
  target_link_libraries(nic_double_test PRIVATE
    farspan_nic_double farspan_codec farspan_gpu_support GTest::gmock GTest::gtest_main)
  target_compile_options(nic_double_test PRIVATE -O0)
endif()
