farspan_layer(run SOURCES heap.cpp launch.cpp USES farspan_api)

# A sanitizer has an allocator of its own, which must come first.
if(FARSPAN_SANITIZE)
  return()
endif()

add_library(farspan_run_shim MODULE shim.cpp)
target_include_directories(farspan_run_shim PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_compile_options(farspan_run_shim PRIVATE -fno-exceptions)
target_link_libraries(farspan_run_shim PRIVATE Threads::Threads ${CMAKE_DL_LIBS})
target_link_options(farspan_run_shim PRIVATE LINKER:--as-needed LINKER:-z,now)

add_library(farspan_run_heap MODULE runtime.cpp)
target_link_libraries(farspan_run_heap PRIVATE farspan_run)
target_link_options(farspan_run_heap PRIVATE LINKER:--exclude-libs,ALL LINKER:--gc-sections)

# The command finds them from its own folder.
set_target_properties(farspan_run_shim PROPERTIES OUTPUT_NAME farspan-run)
set_target_properties(farspan_run_heap PROPERTIES OUTPUT_NAME farspan-heap)
set_target_properties(farspan_run_shim farspan_run_heap PROPERTIES
  LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib/farspan)
