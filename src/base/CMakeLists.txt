farspan_layer(base
  SOURCES descriptor.cpp fail.cpp launcher.cpp log.cpp names.cpp pages.cpp range_allocator.cpp
          redundancy.cpp settings.cpp system.cpp text.cpp units.cpp
  USES fmt::fmt Threads::Threads
  PRIVATE spdlog::spdlog)
