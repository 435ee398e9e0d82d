#include "sharing/site.hpp"

#include <fmt/core.h>

#include <fstream>

#include "base/system.hpp"

namespace farspan::bench {

Site::Site(bool has_secret, std::uint64_t memory, std::vector<std::string> flags,
           const std::string& host) {
  if (has_secret) {
    secret_ = folder_ / "secret";
    std::ofstream(secret_) << fmt::format("{:016x}{:016x}", random_id(), random_id());
    flags.insert(flags.end(), {"--secret-file", secret_});
  }
  run_as(Side::nodes);
  cluster_.add_node(memory, host + ":0", flags);
  run_as(Side::client);
}

std::string Site::add_tenant(unsigned weight) {
  const std::string name = fmt::format("tenant-{}", ++tenants_);
  std::ofstream(folder_ / name) << farspan::connect(cluster_.url(), {.secret_file = secret_})
                                       .add_tenant(name, {.weight = weight});
  return folder_ / name;
}

Pool Site::connect(ConnectOptions options, unsigned weight) {
  options.transport = options.transport.value_or(Transport::tcp);
  options.token_file = secret_.empty() ? "" : add_tenant(weight);
  return farspan::connect(cluster_.url(), options);
}

Work::Work(Pool pool, const bench_io::Options& options)
    : pool_(std::move(pool)), size_(options.size), benchmark_(pool_, options) {
  benchmark_.prepare([](std::uint64_t /*moved*/) {});
}

double Work::gb_per_s(Duration time) {
  const bench_io::Result result = run(time);
  return static_cast<double>(result.operations * size_) / 1e9 / to_seconds(result.elapsed);
}

std::vector<std::vector<double>> take_turns(
    const Effort& effort, const std::vector<std::function<double(Duration)>>& contenders) {
  std::vector<std::vector<double>> figures(contenders.size());
  for (std::size_t round = 0; round < effort.turns; ++round) {
    for (std::size_t turn = 0; turn < contenders.size(); ++turn) {
      const std::size_t who = (round + turn) % contenders.size();
      contenders[who](effort.turn / 10);
      figures[who].push_back(contenders[who](effort.turn));
    }
  }
  return figures;
}

double ratio(const std::vector<double>& figures, const std::vector<double>& bases) {
  std::vector<double> ratios = figures;
  for (std::size_t round = 0; round < ratios.size(); ++round) ratios[round] /= bases[round];
  return median(ratios);
}

}  // namespace farspan::bench
