pkg_check_modules(nbdkit QUIET nbdkit>=1.30)

# nbdkit itself has no sanitizer's run time, so it could not load such a build.
if(NOT nbdkit_FOUND OR FARSPAN_SANITIZE)
  add_custom_target(farspan_nbdkit)
  return()
endif()

add_library(farspan_nbdkit MODULE disk.cpp parameters.cpp plugin.cpp swap.cpp)
set_target_properties(farspan_nbdkit PROPERTIES PREFIX "" OUTPUT_NAME nbdkit-farspan-plugin)
target_include_directories(farspan_nbdkit SYSTEM PRIVATE ${nbdkit_INCLUDE_DIRS})
target_compile_definitions(farspan_nbdkit PRIVATE NBDKIT_API_VERSION=2)
target_link_libraries(farspan_nbdkit PRIVATE farspan_api)
# It carries the library, as the command does, and keeps that to itself. It is never unloaded,
# because a name lookup that was given up may still be running on a thread.
target_link_options(farspan_nbdkit PRIVATE LINKER:--exclude-libs,ALL LINKER:-z,nodelete)
set(FARSPAN_NBDKIT ON PARENT_SCOPE)
