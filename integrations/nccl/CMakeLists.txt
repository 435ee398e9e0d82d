# NCCL's programs have no sanitizer's run time, so they could not load such a build.
if(FARSPAN_SANITIZE)
  return()
endif()

# The layers would bring spdlog, hwloc and more into another's process. So the few sources that the
# plug-ins share with them are compiled again, and need only the C and C++ run time.
set(shared advice/benchmark_reader base/descriptor base/fail base/system base/text base/units
           topology/paste topology/words)
list(TRANSFORM shared REPLACE ".+" "${PROJECT_SOURCE_DIR}/src/\\0.cpp")
add_library(farspan_nccl_shared STATIC ${shared})
target_include_directories(farspan_nccl_shared
  PUBLIC ${PROJECT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(farspan_nccl_shared PUBLIC fmt::fmt-header-only Threads::Threads)
# Ranks on different processors must round alike.
target_compile_options(farspan_nccl_shared
  PUBLIC -ffunction-sections -fdata-sections -ffp-contract=off)
farspan_off_the_data_path(farspan_nccl_shared)

add_library(farspan_nccl_tuner MODULE results.cpp tuner.cpp tuning.cpp)
add_library(farspan_nccl_profiler MODULE call_file.cpp profiler.cpp recorder.cpp)
set(exports ${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
foreach(kind tuner profiler)
  set_target_properties(farspan_nccl_${kind} PROPERTIES
    OUTPUT_NAME nccl-${kind}-farspan LINK_DEPENDS ${exports})
  target_link_libraries(farspan_nccl_${kind} PRIVATE farspan_nccl_shared)
  # NCCL unloads a plug-in with its last communicator, when the profiler's thread may still run.
  target_link_options(farspan_nccl_${kind} PRIVATE
    LINKER:--version-script=${exports},--gc-sections,--no-undefined,-z,nodelete)
endforeach()

# Whatever is installed or packed has them; the demo does not wait for them.
add_dependencies(farspan farspan_nccl_tuner farspan_nccl_profiler)
if(FARSPAN_PYTHON)
  add_dependencies(farspan_command farspan_nccl_tuner farspan_nccl_profiler)
endif()
