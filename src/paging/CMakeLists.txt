farspan_layer(paging
  SOURCES address_space.cpp backing.cpp cache.cpp cache_frames.cpp cache_reading.cpp
          cache_writing.cpp conveyor.cpp eviction.cpp fault_server.cpp fault_server_fetching.cpp
          frame_pool.cpp landing.cpp mapping.cpp page_table.cpp prefetcher.cpp replay.cpp
          residents.cpp stream.cpp strides.cpp tiers.cpp userfault.cpp uses.cpp watch.cpp
  USES farspan_client)
target_sources(farspan_paging PRIVATE array.cpp feed.cpp managed_guide.cpp proxy.cpp)
