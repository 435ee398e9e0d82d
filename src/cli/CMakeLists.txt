find_package(CLI11 REQUIRED)

add_executable(farspan_command
  main.cpp client.cpp command.cpp dispatch.cpp help.cpp output.cpp process.cpp progress.cpp
  bench_command.cpp demo_command.cpp doctor_command.cpp drain_command.cpp get_command.cpp
  ls_command.cpp machine.cpp paths_command.cpp plan_command.cpp plan_report.cpp put_command.cpp
  rm_command.cpp run_command.cpp serve_command.cpp share_command.cpp status_command.cpp
  tenant_command.cpp top_command.cpp top_frame.cpp top_report.cpp topo_command.cpp
  collective_command.cpp collective_report.cpp)
set_target_properties(farspan_command PROPERTIES OUTPUT_NAME farspan)
target_link_libraries(farspan_command
  PRIVATE farspan_advice farspan_api farspan_bench_collective farspan_bench_io farspan_demo
          farspan_files farspan_run CLI11::CLI11 nlohmann_json::nlohmann_json)
if(TARGET farspan_run_shim)
  add_dependencies(farspan_command farspan_run_shim farspan_run_heap)
endif()
if(TARGET farspan_dpdk)
  add_dependencies(farspan_command farspan_dpdk)
endif()
farspan_off_the_data_path(farspan_command)
