farspan_layer(device
  SOURCES backend.cpp cuda_backend.cpp cuda_driver.cpp cuda_exposure.cpp cuda_kernel.cpp
          cuda_managed.cpp cuda_memory.cpp cuda_ordering.cpp cuda_shown.cpp cuda_sum.cpp cufile.cpp
          file_load.cpp host_shown.cpp nccl.cpp
  USES farspan_topology
  PRIVATE ${CMAKE_DL_LIBS})

farspan_kernels(farspan_device
  FUNCTION farspan::device::sum_image SOURCE sum_kernel.cu DEPENDS sum_kernel.hpp)
farspan_kernels(farspan_device
  FUNCTION farspan::device::sweep_image SOURCE sweep_kernel.cu
  DEPENDS sweep_kernel.hpp ${FARSPAN_KERNEL_HEADERS})
farspan_kernels(farspan_device
  FUNCTION farspan::device::place_image SOURCE place_kernel.cu
  DEPENDS place_kernel.hpp ${FARSPAN_KERNEL_HEADERS})
