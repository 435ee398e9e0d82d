farspan_layer(topology
  SOURCES assemble.cpp canvas.cpp complete.cpp cost.cpp gpu_types.cpp graph.cpp hwloc_reader.cpp
          interfaces.cpp json.cpp list_reader.cpp live.cpp matrix_reader.cpp nccl_reader.cpp numa.cpp nvml.cpp
          paste.cpp paths.cpp rails.cpp svg.cpp sysfs.cpp tiers.cpp words.cpp xml.cpp
  USES farspan_base
  PRIVATE PkgConfig::hwloc pugixml::pugixml nlohmann_json::nlohmann_json ${CMAKE_DL_LIBS})
farspan_off_the_data_path(farspan_topology)
