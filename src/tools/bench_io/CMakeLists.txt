farspan_layer(bench_io SOURCES bench_io.cpp paths.cpp USES farspan_api farspan_device)
