#pragma once

#include "control/ledger.hpp"
#include "node/watch/page_desk.hpp"

namespace farspan::node {

/// A socket for Site. Throws, with the likely fix, if `address` will not do.
Descriptor listen_for_site(const std::string& address);

/// What a node serves over HTTP.
class Site {
 public:
  Site(Descriptor listener, std::uint64_t self, const control::Ledger& ledger);
  /// It may wait for the catalog.
  ~Site() { server_->stop(), readiness_.routine().stop(); }

  /// HOST:PORT.
  [[nodiscard]] const std::string& address() const { return address_; }

 private:
  void route(std::string_view path, HttpServer::Respond respond);
  Page check_readiness();

  const std::string address_;
  const std::uint64_t self_;
  const control::Ledger& ledger_;
  PageDesk readiness_{"farspan-ready", [this] { return check_readiness(); }};
  std::optional<HttpServer> server_;
};

}  // namespace farspan::node
