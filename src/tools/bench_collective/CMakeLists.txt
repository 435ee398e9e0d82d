farspan_layer(bench_collective SOURCES bench_collective.cpp numbers.cpp
  USES farspan_api farspan_device)
