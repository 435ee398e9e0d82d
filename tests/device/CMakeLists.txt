farspan_gpu_test(device
  SOURCES driver_test.cpp exposure_test.cpp host_test.cpp memory_test.cpp ordering_test.cpp
          tiers_test.cpp
  USES farspan_codec
  ENVIRONMENT CUDA_DOUBLE_DEVICES=4)
add_dependencies(device_test farspan_old_cuda_double)

get_target_property(has_kernels farspan_device FARSPAN_HAS_KERNELS)
if(has_kernels)
  target_sources(device_test PRIVATE sum_test.cpp)
else()
  target_sources(device_test PRIVATE no_kernels_test.cpp)
endif()

# Compiling it is the test. It is written against the headers of CUDA 12 and later.
find_path(FARSPAN_CUDA_INCLUDE_DIR cuda.h
  HINTS ENV CUDA_HOME ENV CUDA_PATH PATHS /usr/local/cuda PATH_SUFFIXES include)
if(FARSPAN_CUDA_INCLUDE_DIR)
  file(STRINGS ${FARSPAN_CUDA_INCLUDE_DIR}/cuda.h recent REGEX "^#define CUDA_VERSION +1[2-9]...")
  if(recent)
    target_sources(device_test PRIVATE cuda_api_check.cpp)
    target_include_directories(device_test SYSTEM PRIVATE ${FARSPAN_CUDA_INCLUDE_DIR})
  endif()
endif()

# Likewise, where cuFile's header is installed too.
find_path(FARSPAN_CUFILE_INCLUDE_DIR cufile.h HINTS ${FARSPAN_CUDA_INCLUDE_DIR})
if(recent AND FARSPAN_CUFILE_INCLUDE_DIR)
  target_sources(device_test PRIVATE cufile_api_check.cpp)
  target_include_directories(device_test SYSTEM PRIVATE ${FARSPAN_CUFILE_INCLUDE_DIR})
endif()

# And NCCL's.
find_path(FARSPAN_NCCL_INCLUDE_DIR nccl.h HINTS ${FARSPAN_CUDA_INCLUDE_DIR})
if(recent AND FARSPAN_NCCL_INCLUDE_DIR)
  target_sources(device_test PRIVATE nccl_api_check.cpp)
  target_include_directories(device_test SYSTEM PRIVATE ${FARSPAN_NCCL_INCLUDE_DIR})
endif()
