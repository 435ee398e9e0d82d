#include "node/watch/site.hpp"

#include "base/fail.hpp"
#include "node/readiness.hpp"
#include "node/watch/metrics.hpp"
#include "transport/dpdk/station.hpp"
#include "transport/socket.hpp"

namespace farspan::node {

Descriptor listen_for_site(const std::string& address) {
  constexpr std::uint16_t kPort = transport::kDefaultPort + 1;
  constexpr std::string_view kOtherFlag = "--listen";
  try {
    const auto wanted = transport::HostPort::parse(address, kPort);
    return transport::listen_on(transport::resolve(wanted, control::Fleet::kSilence).front());
  } catch (const Error& error) {
    std::string why = error.what();
    if (const std::size_t at = why.find(kOtherFlag); at != std::string::npos)
      why.replace(at, kOtherFlag.size(), "--metrics");
    fail(error.code(), "cannot serve metrics: {}", why);
  }
}

Site::Site(Descriptor listener, const Parts& parts)
    : address_(transport::bound_address(listener.get()).numeric().text()),
      parts_(parts),
      server_(
          std::move(listener),
          [this](std::string_view path, HttpServer::Respond respond) {
            route(path, std::move(respond));
          },
          [](std::string_view path) {
            return fmt::format("the {} has not answered in {}",
                               path == "/readyz" ? "catalog" : "node",
                               format_duration(HttpServer::kPatience));
          }) {
  readiness_.ask([](const auto& /*page*/) {});
}

/// The server asks the desks and they answer it, so all stop before any is destroyed.
Site::~Site() {
  server_.stop();
  metrics_.routine().stop();
  readiness_.routine().stop();
}

void Site::route(std::string_view path, HttpServer::Respond respond) {
  if (path == "/readyz") return readiness_.ask(std::move(respond));
  if (path == "/metrics") return metrics_.ask(std::move(respond));
  respond(std::make_shared<const Page>(
      path == "/healthz" ? Page{200, "ok\n"} : Page{404, "try /metrics, /healthz or /readyz\n"}));
}

Page Site::check_readiness() {
  std::optional<std::string> why;
  try {
    why = why_not_ready(parts_.self, parts_.ledger);
  } catch (const Error& error) {
    why = fmt::format("cannot reach the catalog: {}", error.what());
  }
  was_ready_ = !why;
  recheck_at_ = Clock::now() + 5s;
  return why ? Page{503, *why + "\n"} : Page{200, "ready\n"};
}

Page Site::scrape() {
  if (Clock::now() >= recheck_at_.load()) readiness_.ask([](const auto& /*page*/) {});
  Readings readings{.node = parts_.gauges.read({protocol::Role::node}),
                    .has_spill_problem = parts_.gauges.has_spill_problem(),
                    .refusals = parts_.server.refusals(),
                    .pool = census_.latest()};
  if (const auto* station = parts_.server.station()) readings.frames = station->counts();
  readings.is_ready = was_ready_ && readings.node.reaches_catalog && !readings.node.info.draining;
  return {200, format_metrics(readings), kMetricsType};
}

}  // namespace farspan::node
