farspan_layer(control
  SOURCES balance.cpp coordinator.cpp drains.cpp etcd_catalog.cpp etcd_gateway.cpp etcd_messages.cpp
          etcd_options.cpp fence.cpp http_client.cpp identity.cpp leases.cpp ledger.cpp
          membership.cpp mender.cpp moves.cpp ownership.cpp placement.cpp remote_catalog.cpp
          routine.cpp sessions.cpp sources.cpp sqlite_catalog.cpp status.cpp stores.cpp tenants.cpp
          warden.cpp
  USES farspan_transport
  PRIVATE SQLite::SQLite3 nlohmann_json::nlohmann_json ${CMAKE_DL_LIBS})

target_include_directories(farspan_control SYSTEM PRIVATE ${CURL_INCLUDE_DIR})
