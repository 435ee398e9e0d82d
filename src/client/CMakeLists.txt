farspan_layer(client
  SOURCES access.cpp atlas.cpp completion.cpp contacts.cpp direct_fetch.cpp enrolment.cpp errand.cpp
          fetch.cpp gateway.cpp job.cpp keyring.cpp network.cpp operation.cpp peer.cpp pool.cpp
          port.cpp put.cpp region.cpp region_transfers.cpp registry.cpp reviser.cpp row_queue.cpp
          session.cpp step.cpp write_order.cpp
          lookup/lookup.cpp lookup/lot.cpp lookup/round.cpp
          store/batch.cpp store/cutter.cpp store/part.cpp store/part_get.cpp store/part_put.cpp
          store/quest.cpp store/roll.cpp store/shift.cpp
  USES farspan_device farspan_transport)

add_subdirectory(trace)
