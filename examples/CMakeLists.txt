# A project of its own, built against an installed Farspan:
#   cmake -S examples -B build-examples -DCMAKE_PREFIX_PATH=PREFIX && cmake --build build-examples
cmake_minimum_required(VERSION 3.22)
project(farspan_examples LANGUAGES CXX)

find_package(farspan 0.1 REQUIRED)

foreach(example choose_gpus graph_search stream_sum)
  add_executable(${example} ${example}.cpp)
  target_link_libraries(${example} PRIVATE farspan::farspan)
endforeach()

find_package(CUDAToolkit QUIET)
if(TARGET CUDA::cuda_driver)
  add_executable(managed_vs_stream managed_vs_stream.cpp)
  target_link_libraries(managed_vs_stream PRIVATE farspan::farspan CUDA::cuda_driver)
endif()

option(WITH_NVCC "Have nvcc compile graph_search, which then runs on a GPU" OFF)
if(WITH_NVCC)
  if(NOT CMAKE_CUDA_ARCHITECTURES)
    set(CMAKE_CUDA_ARCHITECTURES 80)
  endif()
  enable_language(CUDA)
  set_source_files_properties(graph_search.cpp PROPERTIES LANGUAGE CUDA)
  target_compile_features(graph_search PRIVATE cuda_std_20)
endif()
