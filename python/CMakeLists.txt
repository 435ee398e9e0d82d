# The extension module, and what else of this build goes into the wheel. pip runs this.
find_package(Python 3.10 REQUIRED
  COMPONENTS Interpreter Development.Module OPTIONAL_COMPONENTS ${SKBUILD_SABI_COMPONENT})
if(NOT nanobind_ROOT)
  execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
    OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE)
endif()
find_package(nanobind CONFIG REQUIRED)

nanobind_add_module(_native STABLE_ABI NOMINSIZE NB_SUPPRESS_WARNINGS
  native/borrowed.cpp native/cache.cpp native/file.cpp native/group.cpp native/lookup.cpp
  native/machine.cpp native/mapping.cpp native/module.cpp native/pool.cpp native/store.cpp
  native/stream.cpp native/tenants.cpp native/transfer.cpp native/view.cpp native/waiting.cpp)
target_link_libraries(_native PRIVATE farspan_advice farspan_api nlohmann_json::nlohmann_json)
# Other modules in the process may bring other versions of these libraries.
target_link_options(_native PRIVATE LINKER:--exclude-libs,ALL)
foreach(library nanobind-static nanobind-static-abi3)
  if(TARGET ${library})
    target_compile_options(${library} PRIVATE -w)
  endif()
endforeach()

install(TARGETS _native DESTINATION farspan COMPONENT python EXCLUDE_FROM_ALL)
install(TARGETS farspan_command DESTINATION farspan/bin COMPONENT python EXCLUDE_FROM_ALL)
install(TARGETS farspan_run_shim farspan_run_heap
  DESTINATION farspan/lib/farspan COMPONENT python EXCLUDE_FROM_ALL)
if(TARGET farspan_dpdk)
  install(TARGETS farspan_dpdk DESTINATION farspan/lib/farspan COMPONENT python EXCLUDE_FROM_ALL)
endif()
if(TARGET farspan_nccl_tuner)
  install(TARGETS farspan_nccl_tuner farspan_nccl_profiler
    DESTINATION farspan/lib/farspan COMPONENT python EXCLUDE_FROM_ALL)
endif()
