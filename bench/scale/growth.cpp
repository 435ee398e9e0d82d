// What one GiB, region or client costs, at the usual amount and at ten times as much.

#include <fmt/core.h>
#include <malloc.h>
#include <sys/resource.h>

#include <fstream>

#include "scale/scale.hpp"

namespace farspan::bench {
namespace {

/// Costs for each unit, by name, in the order in which they were measured.
using Costs = std::vector<std::pair<std::string, double>>;

double resident_kib(pid_t pid) {
  std::ifstream status(fmt::format("/proc/{}/status", pid));
  double sum = 0;
  for (std::string word; status >> word;) {
    if (double kib = 0; (word == "RssAnon:" || word == "RssShmem:") && status >> kib) sum += kib;
  }
  return sum;
}

/// Two new nodes, and what is spent on `units` of something.
class Trial {
 public:
  Trial(double units, std::uint64_t memory_each)
      : units_(units), cluster_(2, memory_each, {"--scrub-rate", "0", "--ramp", "0"}) {}

  [[nodiscard]] Pool connect() const {
    return farspan::connect(cluster_.url(), {.transport = Transport::tcp, .threads = 1});
  }

  void time(const std::string& name, const std::function<void()>& work) {
    const Clock::time_point start = Clock::now();
    work();
    costs_.emplace_back(name + ", ms", to_ms(Clock::now() - start) / units_);
  }

  void weigh() {
    costs_.emplace_back("the nodes' memory, KiB", (nodes_kib() - nodes_before_) / units_);
    costs_.emplace_back("the client's heap, KiB", (heap_kib() - heap_before_) / units_);
  }

  [[nodiscard]] const Costs& costs() const { return costs_; }

 private:
  [[nodiscard]] double nodes_kib() const {
    return resident_kib(cluster_.node(0).pid()) + resident_kib(cluster_.node(1).pid());
  }
  static double heap_kib() {
    const auto heap = mallinfo2();
    return static_cast<double>(heap.uordblks + heap.hblkhd) / 1024;
  }

  const double units_;
  const test::Cluster cluster_;
  const double nodes_before_ = nodes_kib();
  const double heap_before_ = heap_kib();
  Costs costs_;
};

Costs of_size(std::uint64_t size) {
  std::vector<std::byte> buffer = test::random_bytes(std::min<std::uint64_t>(size, 16_MiB), 1);
  Trial trial(static_cast<double>(size) / 1_GiB, 2 * size / 3 + 1_MiB);
  Pool pool = trial.connect();
  std::optional<Region> region;
  trial.time("create", [&] { region = pool.create("r", size); });
  trial.time("write", [&] {
    for (std::uint64_t at = 0; at < size; at += buffer.size()) region->write(at, buffer).wait();
  });
  trial.time("read", [&] {
    for (std::uint64_t at = 0; at < size; at += buffer.size()) region->read(at, buffer).wait();
  });
  trial.weigh();
  trial.time("remove", [&] { pool.remove("r"); });
  return trial.costs();
}

Costs of_regions(std::uint64_t count) {
  Trial trial(static_cast<double>(count), 1_GiB);
  Pool pool = trial.connect();
  const auto for_each = [count](const std::function<void(const std::string&)>& use) {
    return [=] {
      for (std::uint64_t i = 0; i < count; ++i) use(std::to_string(i));
    };
  };
  std::vector<Region> regions;
  trial.time("create", for_each([&](const auto& name) { pool.create(name, 16_KiB).close(); }));
  trial.time("open", for_each([&](const auto& name) { regions.push_back(pool.open(name)); }));
  trial.weigh();
  trial.time("list", [&] { static_cast<void>(pool.list()); });
  regions.clear();
  trial.time("remove", for_each([&](const auto& name) { pool.remove(name); }));
  return trial.costs();
}

Costs of_clients(std::uint64_t count) {
  Trial trial(static_cast<double>(count), 64_MiB);
  trial.connect().create("r", 4_KiB).close();
  std::vector<Region> regions;
  const auto read_all = [&] {
    std::array<std::byte, 4_KiB> block{};
    for (const Region& region : regions) region.read(0, block).wait();
  };
  trial.time("connect, open and read", [&] {
    while (regions.size() < count) regions.push_back(trial.connect().open("r"));
    read_all();
  });
  trial.time("read again", read_all);
  trial.weigh();
  trial.time("leave", [&] { regions.clear(); });
  return trial.costs();
}

void compare(std::string_view unit, std::uint64_t usual, Costs (*measure)(std::uint64_t),
             unsigned turns) {
  std::array<std::vector<Costs>, 2> sides;
  for (unsigned turn = 0; turn < turns; ++turn) {
    for (const unsigned side : {turn % 2, 1 - turn % 2})
      sides.at(side).push_back(measure(side == 0 ? usual : 10 * usual));
  }
  for (std::size_t row = 0; row < sides[0][0].size(); ++row) {
    const auto middle = [&](std::size_t side) {
      std::vector<double> values;
      for (const Costs& costs : sides.at(side)) values.push_back(costs[row].second);
      return median(values);
    };
    fmt::print("| {}: {} | {:.4g} | {:.4g} | {:.2f} |\n", unit, sides[0][0][row].first, middle(0),
               middle(1), middle(1) / middle(0));
  }
}

}  // namespace

void measure_growth(const Amounts& amounts) {
  rlimit files{};
  getrlimit(RLIMIT_NOFILE, &files);
  files.rlim_cur = files.rlim_max;
  setrlimit(RLIMIT_NOFILE, &files);
  fmt::print("| For each | Usual | At ten times | Ratio |\n|---|---|---|---|\n");
  compare("GiB", amounts.region_bytes, of_size, amounts.turns);
  compare("Region", amounts.regions, of_regions, amounts.turns);
  compare("Client", amounts.clients, of_clients, amounts.turns);
}

}  // namespace farspan::bench
