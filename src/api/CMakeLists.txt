farspan_layer(api
  SOURCES cache.cpp mapping.cpp node.cpp pool.cpp region.cpp store.cpp stream.cpp transfer.cpp
  USES farspan_base
  PRIVATE farspan_collective farspan_node farspan_paging)
target_sources(farspan_api
  PRIVATE activity.cpp array.cpp file.cpp group.cpp lookup.cpp managed.cpp pool_venue.cpp
          stats.cpp tenants.cpp)
set_source_files_properties(node.cpp
  PROPERTIES COMPILE_DEFINITIONS FARSPAN_VERSION="${PROJECT_VERSION}")

# What other projects link: the public API and nothing else, with no dependencies to find.
add_library(farspan SHARED $<TARGET_OBJECTS:farspan_api> $<TARGET_OBJECTS:farspan_advice>
  $<TARGET_OBJECTS:farspan_topology> $<TARGET_OBJECTS:farspan_base>)
target_include_directories(farspan INTERFACE $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
target_link_libraries(farspan PRIVATE farspan_collective farspan_node farspan_paging)
set_target_properties(farspan PROPERTIES
  VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR})
