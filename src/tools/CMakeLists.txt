add_subdirectory(bench_io)
add_subdirectory(demo)
add_subdirectory(files)
add_subdirectory(run)
