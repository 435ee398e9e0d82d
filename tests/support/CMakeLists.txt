add_library(farspan_test_support STATIC cluster.cpp dpdk.cpp etcd.cpp)
target_include_directories(farspan_test_support PUBLIC ${PROJECT_SOURCE_DIR}/tests)
target_link_libraries(farspan_test_support PUBLIC farspan_base GTest::gtest)
