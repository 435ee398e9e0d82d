farspan_layer(collective
  SOURCES cost.cpp engine.cpp program.cpp request.cpp runner.cpp schedule.cpp seating.cpp
          signature.cpp trees.cpp group.cpp
          card.cpp door.cpp judge.cpp liaison.cpp referee.cpp switchboard.cpp talk.cpp
          venue.cpp joining.cpp nccl_calls.cpp
  USES farspan_client)
# With no fused multiplication, so that every processor chooses the same algorithm.
target_compile_options(farspan_collective PRIVATE -ffp-contract=off)
