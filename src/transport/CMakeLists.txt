farspan_layer(transport
  SOURCES address.cpp caller.cpp channel.cpp connection.cpp dock.cpp greeter.cpp loop.cpp server.cpp
          shares.cpp socket.cpp socket_link.cpp spinner.cpp tls.cpp vigil.cpp window.cpp
          dpdk/frame.cpp dpdk/library.cpp dpdk/outlet.cpp dpdk/pipe.cpp dpdk/placer.cpp
          dpdk/receiver.cpp dpdk/sender.cpp dpdk/setup.cpp dpdk/station.cpp
          line/rdma_line.cpp line/shm_line.cpp line/stream_line.cpp
          rdma/board.cpp rdma/credits.cpp rdma/dialer.cpp rdma/fabric.cpp rdma/gate.cpp
          rdma/link.cpp rdma/memory.cpp rdma/pairing.cpp rdma/queue_pair.cpp rdma/rail.cpp rdma/verbs.cpp
  USES farspan_device farspan_protocol
  PRIVATE OpenSSL::SSL ${CMAKE_DL_LIBS})
target_include_directories(farspan_transport SYSTEM PUBLIC ${VERBS_INCLUDE_DIR})

add_subdirectory(dpdk/plugin)
