#include "node/watch/site.hpp"

#include "base/fail.hpp"
#include "base/text.hpp"
#include "node/readiness.hpp"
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

Site::Site(Descriptor listener, std::uint64_t self, const control::Ledger& ledger)
    : address_(transport::bound_address(listener.get()).numeric().text()),
      self_(self),
      ledger_(ledger) {
  server_.emplace(
      std::move(listener),
      [this](std::string_view path, HttpServer::Respond respond) {
        route(path, std::move(respond));
      },
      [](std::string_view path) {
        return fmt::format("the {} has not answered in {}", path == "/readyz" ? "catalog" : "node",
                           format_duration(HttpServer::kPatience));
      });
}

void Site::route(std::string_view path, HttpServer::Respond respond) {
  if (path == "/readyz") return readiness_.ask(std::move(respond));
  respond(std::make_shared<const Page>(
      path == "/healthz" ? Page{200, "ok\n"} : Page{404, "try /metrics, /healthz or /readyz\n"}));
}

Page Site::check_readiness() {
  const auto why = with_context([] { return "cannot reach the catalog"; },
                                [this] { return why_not_ready(self_, ledger_); });
  return why ? Page{503, *why + "\n"} : Page{200, "ready\n"};
}

}  // namespace farspan::node
