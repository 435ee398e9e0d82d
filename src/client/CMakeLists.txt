farspan_layer(client
  SOURCES atlas.cpp contacts.cpp direct_fetch.cpp enrolment.cpp errand.cpp fetch.cpp gateway.cpp
          job.cpp network.cpp operation.cpp peer.cpp pool.cpp port.cpp put.cpp region.cpp
          region_transfers.cpp registry.cpp reviser.cpp session.cpp step.cpp write_order.cpp
  USES farspan_device farspan_transport)
