#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <memory>

#include "base/retry.hpp"
#include "base/text.hpp"
#include "base/units.hpp"
#include "cli/commands.hpp"
#include "farspan/node.hpp"
#include "tools/files/output.hpp"

namespace farspan::cli {
namespace {

/// Beyond this many regions, a count says enough.
constexpr std::size_t kMostNamed = 50;

const char* fate_of(const Holding& holding) {
  if (!holding.known) return "without the catalog its name and fate are unknown";
  return holding.redundant ? "it stays readable" : "it is lost";
}

void name_what_is_left(const std::vector<Holding>& left) {
  for (std::size_t i = 0; i < std::min(left.size(), kMostNamed); ++i) {
    log::warning("{} of {} could not be moved: {}", format_size(left[i].bytes),
                 left[i].region.empty() ? "a scratch region" : "region " + quote(left[i].region),
                 fate_of(left[i]));
  }
  if (left.size() <= kMostNamed) return;
  log::warning("nor could {} more regions, of which {} may be lost", left.size() - kMostNamed,
               std::count_if(left.begin() + kMostNamed, left.end(),
                             [](const Holding& each) { return !each.redundant; }));
}

bool take_signal(const sigset_t& signals) {
  const timespec no_wait{};
  return sigtimedwait(&signals, nullptr, &no_wait) > 0;
}

/// etcd or the first node may have been started at the same moment. Nothing if `stop` comes first.
std::optional<Node> serve_once_pool_is_there(const NodeSettings& settings, const sigset_t& stop) {
  const Duration patience = settings.join || settings.etcd ? 10s : 0s;
  return while_unavailable(
      patience, [&] { return take_signal(stop) ? std::nullopt : std::optional(serve(settings)); },
      [&](const Error& error) {
        log::info("{}; trying for {}", error.what(), format_duration(patience));
      });
}

int serve_until_stopped(const NodeSettings& given) {
  log::set_level(log::Level::info);
  const NodeSettings settings = resolve(given);

  // Blocked from the start, so that a signal at any moment ends in an orderly stop.
  sigset_t stop;
  sigemptyset(&stop);
  sigaddset(&stop, SIGTERM);
  sigaddset(&stop, SIGINT);
  pthread_sigmask(SIG_BLOCK, &stop, nullptr);

  std::optional<Node> node = serve_once_pool_is_there(settings, stop);
  if (!node) return kFine;
  // Nobody may be listening, and that is no reason to stop.
  (void)files::write_all(STDOUT_FILENO, fmt::format("ready {}\n", node->url()));

  int signal = 0;
  sigwait(&stop, &signal);
  log::info("stopping on {}; moving slabs away for up to {}, or until another signal",
            signal == SIGINT ? "SIGINT" : "SIGTERM", format_duration(*settings.drain_timeout));
  name_what_is_left(node->drain([&] { return take_signal(stop); }));
  return kFine;
}

}  // namespace

void add_serve_command(Command& parent) {
  auto settings = std::make_shared<NodeSettings>();
  Command& command = parent.add_command("serve", "Lend this machine's memory to a pool");
  command.details =
      "Prints \"ready farspan://HOST:PORT\" once it serves, and runs until SIGTERM or SIGINT. "
      "Then it moves its slabs to other nodes, and names what it could not move. Without --etcd, "
      "the first node of a pool hosts its catalog.";
  command.examples = {
      "farspan serve --memory 8GiB",
      "farspan serve --memory 8GiB --listen 127.0.0.1:0 --join farspan://127.0.0.1:7411",
      "farspan serve --memory 200GiB --listen 10.0.0.5 --secret-file secret --state "
      "/var/lib/farspan",
      "farspan serve --memory 200GiB --listen 0.0.0.0 --secret-file secret --etcd e1,e2,e3 --zone "
      "r4"};
  command.add_settings(*settings);
  command.run = [settings] { return serve_until_stopped(*settings); };
}

}  // namespace farspan::cli
