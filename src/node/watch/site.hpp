#pragma once

#include "node/watch/census.hpp"
#include "node/watch/gauges.hpp"
#include "node/watch/page_desk.hpp"
#include "transport/server.hpp"

namespace farspan::node {

/// A socket for Site. Throws, with the likely fix, if `address` will not do.
Descriptor listen_for_site(const std::string& address);

/// What a node serves over HTTP. Only /readyz waits for the catalog.
class Site {
 public:
  /// These outlive it.
  struct Parts {
    std::uint64_t self = 0;
    const control::Ledger& ledger;
    const Gauges& gauges;
    const transport::Server& server;
  };

  Site(Descriptor listener, const Parts& parts);
  /// It may wait for the catalog.
  ~Site();

  /// HOST:PORT.
  [[nodiscard]] const std::string& address() const { return address_; }
  /// Before the catalog's calls are cancelled, so that it takes that for no failure.
  void ask_to_stop() { census_.routine().ask_to_stop(); }

 private:
  void route(std::string_view path, HttpServer::Respond respond);
  Page check_readiness();
  Page scrape();

  const std::string address_;
  const Parts parts_;
  /// What the last check found, and until when that will do for a scrape.
  std::atomic<bool> was_ready_{false};
  std::atomic<Clock::time_point> recheck_at_{};
  Census census_{parts_.self, parts_.ledger};
  PageDesk readiness_{"farspan-ready", [this] { return check_readiness(); }};
  PageDesk metrics_{"farspan-metrics", [this] { return scrape(); }};
  HttpServer server_;
};

}  // namespace farspan::node
