cmake_minimum_required(VERSION 3.22)
project(farspan VERSION 0.1.0 DESCRIPTION "Far memory for GPU programs" LANGUAGES CXX)

option(FARSPAN_TESTS "Build the tests" ${PROJECT_IS_TOP_LEVEL})
option(FARSPAN_PEERS "Build the benchmarks against libfabric, UCX and Redis" OFF)
option(FARSPAN_PYTHON "Build the Python extension module" OFF)
option(FARSPAN_WERROR "Treat warnings as errors" OFF)
set(FARSPAN_SANITIZE "" CACHE STRING "Sanitizers, as for -fsanitize=")

list(APPEND CMAKE_MODULE_PATH ${PROJECT_SOURCE_DIR}/cmake)
include(Compiler)
include(Dependencies)
include(Kernels)
include(Layers)

# Each layer may use only those before it.
foreach(layer base topology device codec protocol transport client paging collective control node
              advice api tools cli)
  add_subdirectory(src/${layer})
endforeach()

add_subdirectory(integrations/nbdkit)
add_subdirectory(integrations/nccl)
if(FARSPAN_PYTHON)
  add_subdirectory(python)
endif()
if(FARSPAN_PEERS)
  add_subdirectory(bench)
endif()
if(FARSPAN_TESTS)
  enable_testing()
  add_subdirectory(tests)
  add_subdirectory(bench/lookup)
  add_subdirectory(bench/paging)
  add_subdirectory(bench/reliability)
  add_subdirectory(bench/sharing)
endif()

include(Install)
