# CUDA kernels are compiled to fat binaries, embedded, and handed to the driver at run time. Nothing
# links against the toolkit.
option(FARSPAN_NVCC "Compile the GPU kernels if nvcc is found" ON)
# Ampere and Ada, Hopper and Blackwell. The driver compiles the PTX for any other GPU.
set(FARSPAN_GPU_ARCHITECTURES "80;90;100" CACHE STRING "The GPUs that get machine code")

# Sets FARSPAN_NVCC_COMMAND to nvcc with its flags, if there is one that works.
function(farspan_find_nvcc)
  find_program(FARSPAN_NVCC_PROGRAM nvcc
    PATHS ENV CUDA_HOME ENV CUDA_PATH /usr/local/cuda PATH_SUFFIXES bin)
  set(consequence "transfers to a GPU will be staged, and the demo will compute on the host")
  if(NOT FARSPAN_NVCC_PROGRAM)
    message(STATUS "No nvcc: ${consequence}")
    return()
  endif()

  execute_process(COMMAND ${FARSPAN_NVCC_PROGRAM} --list-gpu-arch
    OUTPUT_VARIABLE known_architectures ERROR_QUIET)
  set(command ${FARSPAN_NVCC_PROGRAM} -fatbin -std=c++17 -gencode arch=compute_75,code=compute_75)
  foreach(architecture IN LISTS FARSPAN_GPU_ARCHITECTURES)
    if(known_architectures MATCHES "compute_${architecture}")
      list(APPEND command -gencode arch=compute_${architecture},code=sm_${architecture})
    endif()
  endforeach()

  # A toolkit that is too old for the machine's compiler must not break the whole build.
  set(probe ${PROJECT_BINARY_DIR}/CMakeFiles/nvcc_probe)
  if(NOT FARSPAN_WORKING_NVCC STREQUAL FARSPAN_NVCC_PROGRAM)
    file(WRITE ${probe}.cu "#include <cmath>\n__global__ void probe() {}\n")
    execute_process(COMMAND ${command} ${probe}.cu -o ${probe}.fatbin
      RESULT_VARIABLE failed OUTPUT_VARIABLE complaint ERROR_VARIABLE complaint)
    if(failed)
      message(WARNING "${FARSPAN_NVCC_PROGRAM} does not work, so ${consequence}:\n${complaint}")
      return()
    endif()
    set(FARSPAN_WORKING_NVCC ${FARSPAN_NVCC_PROGRAM}
      CACHE INTERNAL "The nvcc that passed the probe")
  endif()
  set(FARSPAN_NVCC_COMMAND ${command} PARENT_SCOPE)
endfunction()

file(GLOB FARSPAN_KERNEL_HEADERS
  ${PROJECT_SOURCE_DIR}/include/farspan/kernel.hpp ${PROJECT_SOURCE_DIR}/include/farspan/kernel/*)

set(FARSPAN_NVCC_COMMAND "")
if(FARSPAN_NVCC)
  farspan_find_nvcc()
endif()

# Defines `const void* <FUNCTION>()` in <target>. It returns the fat binary of SOURCE, which
# includes DEPENDS, or null without nvcc. The target's property FARSPAN_HAS_KERNELS says which.
function(farspan_kernels target)
  cmake_parse_arguments(PARSE_ARGV 1 kernels "" "SOURCE;FUNCTION" "DEPENDS")
  string(REGEX MATCH "^(.+)::(.+)$" qualified ${kernels_FUNCTION})
  set(namespace ${CMAKE_MATCH_1})
  set(name ${CMAKE_MATCH_2})
  set(image ${CMAKE_CURRENT_BINARY_DIR}/${name}.fatbin)
  set(wrapper ${CMAKE_CURRENT_BINARY_DIR}/${name}.cpp)
  target_sources(${target} PRIVATE ${wrapper})

  if(NOT FARSPAN_NVCC_COMMAND)
    file(CONFIGURE OUTPUT ${wrapper} @ONLY CONTENT [[
namespace @namespace@ {
const void* @name@() { return nullptr; }
}
]])
    set_target_properties(${target} PROPERTIES FARSPAN_HAS_KERNELS OFF)
    return()
  endif()

  add_custom_command(OUTPUT ${image}
    COMMAND ${FARSPAN_NVCC_COMMAND} -I${PROJECT_SOURCE_DIR}/src -I${PROJECT_SOURCE_DIR}/include
            ${CMAKE_CURRENT_SOURCE_DIR}/${kernels_SOURCE} -o ${image}
    DEPENDS ${kernels_SOURCE} ${kernels_DEPENDS}
    VERBATIM)
  file(CONFIGURE OUTPUT ${wrapper} @ONLY CONTENT [[
asm(R"(.pushsection .rodata
.balign 64
.globl farspan_@name@
.hidden farspan_@name@
farspan_@name@:
.incbin "@image@"
.popsection)");

extern "C" const char farspan_@name@;

namespace @namespace@ {
const void* @name@() { return &farspan_@name@; }
}
]])
  target_sources(${target} PRIVATE ${image})
  set_source_files_properties(${wrapper} PROPERTIES
    OBJECT_DEPENDS ${image} SKIP_UNITY_BUILD_INCLUSION ON)
  set_target_properties(${target} PROPERTIES FARSPAN_HAS_KERNELS ON)
endfunction()
