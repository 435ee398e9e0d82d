#pragma once

#include "reliability/rig.hpp"
#include "support/etcd.hpp"
#include "tools/bench_io/bench_io.hpp"

/// What it costs to share a pool, and how fairly that goes. docs/benchmarks.md has the method.
namespace farspan::bench {

struct Effort {
  std::uint64_t region_bytes = 512_MiB;
  unsigned turns = 15;
  Duration turn = 300ms;
  unsigned crowd = 1000;
};

void measure_fairness(const Effort& effort);
void measure_authentication(const Effort& effort);
void measure_encryption(const Effort& effort);
void measure_crowd(const Effort& effort);

/// One node on one core, for clients on another.
class Site {
 public:
  Site(bool has_secret, std::uint64_t memory, std::vector<std::string> flags = {},
       const std::string& host = "127.0.0.1");

  [[nodiscard]] const std::string& address() const { return cluster_.address(0); }
  /// Adds a tenant, and returns the file with its token.
  [[nodiscard]] std::string add_tenant(unsigned weight = 1);
  /// Over TCP unless the options say otherwise. Where there is a secret, as a new tenant.
  [[nodiscard]] Pool connect(ConnectOptions options = {}, unsigned weight = 1);

 private:
  test::TemporaryFolder folder_;
  std::string secret_;
  test::Cluster cluster_{0};
  unsigned tenants_ = 0;
};

/// Transfers of one size at random places of a region of its own.
class Work {
 public:
  Work(Pool pool, const bench_io::Options& options);

  bench_io::Result run(Duration time) { return benchmark_.run(time); }
  double gb_per_s(Duration time);

 private:
  Pool pool_;
  const std::uint64_t size_;
  bench_io::Benchmark benchmark_;
};

/// Has them take turns in rotating order, and returns each one's figure for each round.
std::vector<std::vector<double>> take_turns(
    const Effort& effort, const std::vector<std::function<double(Duration)>>& contenders);
/// The median of the rounds' ratios.
double ratio(const std::vector<double>& figures, const std::vector<double>& bases);

}  // namespace farspan::bench
