farspan_layer(device
  SOURCES backend.cpp cuda_backend.cpp cuda_driver.cpp cuda_exposure.cpp cuda_managed.cpp
          cuda_memory.cpp cuda_ordering.cpp cuda_shown.cpp cuda_sum.cpp cufile.cpp file_load.cpp
          host_shown.cpp
  USES farspan_topology
  PRIVATE ${CMAKE_DL_LIBS})

farspan_kernels(farspan_device
  FUNCTION farspan::device::sum_image SOURCE sum_kernel.cu DEPENDS sum_kernel.hpp)
