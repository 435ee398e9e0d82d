if(TARGET farspan_mpi)
  add_executable(bench-collective EXCLUDE_FROM_ALL with_mpi.cpp)
  target_link_libraries(bench-collective PRIVATE farspan farspan_mpi fmt::fmt)
endif()
