farspan_layer(paging
  SOURCES eviction.cpp frame_pool.cpp prefetcher.cpp replay.cpp stream.cpp strides.cpp
  USES farspan_client)
target_sources(farspan_paging PRIVATE managed_guide.cpp)
