farspan_layer(node
  SOURCES control_service.cpp departure.cpp disk_queue.cpp dispatcher.cpp fencing.cpp filler.cpp
          heartbeat.cpp home.cpp joining.cpp node.cpp rdma_service.cpp rdma_session.cpp scrubber.cpp
          shedder.cpp slab.cpp slab_access.cpp slab_spill.cpp slab_table.cpp spill_disk.cpp
          spill_file.cpp spiller.cpp upkeep.cpp workers.cpp memfd.cpp credit_desk.cpp readiness.cpp
          lookup.cpp rights.cpp tenancy.cpp
          store/arena.cpp store/cells.cpp store/hall.cpp store/index.cpp store/keeper.cpp store/service.cpp
          store/shelves.cpp store/shipment.cpp store/table.cpp store/table_disk.cpp
          store/table_room.cpp store/table_upkeep.cpp
          watch/census.cpp watch/gauges.cpp watch/http_server.cpp watch/metrics.cpp
          watch/page_desk.cpp watch/site.cpp watch/traffic.cpp
  USES farspan_control farspan_topology PRIVATE PkgConfig::uring)

# An object of its own, which the fault test replaces.
set_source_files_properties(fencing.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
