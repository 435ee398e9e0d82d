farspan_layer(demo
  SOURCES baseline.cpp child.cpp cpus.cpp demo.cpp far_copy.cpp gpu_search.cpp
          host_kernel_portable.cpp host_search.cpp input_file.cpp local_copy.cpp matrix.cpp
          matrix_file.cpp measure.cpp nodes.cpp npy.cpp plan.cpp safetensors.cpp search.cpp
  USES farspan_api farspan_base
  PRIVATE farspan_device nlohmann_json::nlohmann_json)

# If the compiler fused some products and sums and not others, a row's distance would depend on
# its place in a tile.
set_source_files_properties(host_kernel_portable.cpp PROPERTIES COMPILE_OPTIONS -ffp-contract=off)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  target_sources(farspan_demo PRIVATE host_kernel_avx2.cpp host_kernel_avx512.cpp)
  set_source_files_properties(host_kernel_avx2.cpp PROPERTIES COMPILE_OPTIONS "-mavx2;-mfma;-mf16c")
  set_source_files_properties(host_kernel_avx512.cpp PROPERTIES COMPILE_OPTIONS -mavx512f)
endif()

farspan_kernels(farspan_demo
  FUNCTION farspan::demo::gpu_image SOURCE gpu_kernel.cu DEPENDS gpu_kernel.hpp numbers.hpp)
