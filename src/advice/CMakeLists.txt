farspan_layer(advice
  SOURCES benchmark_checks.cpp benchmark_reader.cpp call_checks.cpp call_matching.cpp
          call_reader.cpp call_runs.cpp choice.cpp counter_checks.cpp doctor.cpp
          emit.cpp fabric_checks.cpp fabric_reader.cpp fabric_report.cpp host_checks.cpp
          interface_reader.cpp json.cpp kubernetes.cpp launch.cpp layouts.cpp log_checks.cpp
          log_reader.cpp lspci_checks.cpp machine_checks.cpp measure.cpp model.cpp plan.cpp
          trace_checks.cpp trace_input.cpp trace_reader.cpp
  USES farspan_topology
  PRIVATE farspan_device nlohmann_json::nlohmann_json)
farspan_off_the_data_path(farspan_advice)
