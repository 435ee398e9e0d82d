#include "advice/choice.hpp"

#include <fmt/core.h>

#include <cmath>
#include <set>

#include "base/text.hpp"
#include "topology/words.hpp"

namespace farspan::advice {
namespace {

using namespace topology;

/// Beyond this many sets, only those that grow greedily are tried.
constexpr double kMostSets = 1000;
constexpr std::size_t kMostSeeds = 32;

double count_sets(std::size_t of, std::size_t size) {
  double sets = 1;
  for (std::size_t i = 0; i < size; ++i)
    sets = sets * static_cast<double>(of - i) / static_cast<double>(i + 1);
  return sets;
}

std::set<GpuSet> every_set(const GpuSet& free, unsigned count) {
  std::set<GpuSet> sets;
  std::vector<char> is_in(free.size());
  std::fill_n(is_in.begin(), count, 1);
  do {
    GpuSet set;
    for (std::size_t i = 0; i < free.size(); ++i) {
      if (is_in[i] != 0) set.push_back(free[i]);
    }
    sets.insert(std::move(set));
  } while (std::prev_permutation(is_in.begin(), is_in.end()));
  return sets;
}

/// Any NVLink beats any PCIe path.
int closeness(const Machine& machine, unsigned a, unsigned b) {
  const PeerLink link = link_between(machine.gpu(a), b);
  return 100 * static_cast<int>(link.nvlinks) - static_cast<int>(link.pcie);
}

std::set<GpuSet> grown_sets(const Machine& machine, const GpuSet& free, unsigned count) {
  std::set<GpuSet> sets;
  for (std::size_t seed = 0; seed < free.size(); seed += 1 + free.size() / (kMostSeeds + 1)) {
    GpuSet set{free[seed]};
    std::map<unsigned, int> pull;
    for (const unsigned gpu : without(free, set)) pull[gpu] = 0;
    while (set.size() < count) {
      for (auto& [gpu, sum] : pull) sum += closeness(machine, set.back(), gpu);
      const auto next = std::max_element(pull.begin(), pull.end(),
                                         [](auto& a, auto& b) { return a.second < b.second; });
      set.push_back(pull.extract(next).key());
    }
    std::sort(set.begin(), set.end());
    sets.insert(std::move(set));
  }
  return sets;
}

/// Lower is better.
auto cost_of(const Machine& machine, const std::vector<GpuSet>& free_domains, const GpuSet& set,
             unsigned nodes) {
  const auto rate = [&](unsigned over) {
    return -std::lround(10 * all_reduce_busbw(machine, set, over).expected);
  };
  std::size_t stranded = 0;
  for (const GpuSet& domain : free_domains) {
    const std::size_t left = without(domain, set).size();
    if (left < domain.size()) stranded += left;
  }
  int nic_distance = 0;
  const std::vector<const Nic*> nics = assign_nics(machine, set);
  for (std::size_t i = 0; i < nics.size(); ++i)
    nic_distance += static_cast<int>(distance_to(machine.gpu(set[i]), *nics[i]));
  int spread = 0;
  for (const unsigned a : set) {
    for (const unsigned b : set) spread -= a < b ? closeness(machine, a, b) : 0;
  }
  const long local = rate(1);
  return std::tuple(nodes == 1 ? local : rate(nodes), local, nvlink_groups(machine, set).size(),
                    numa_nodes_of(machine, set).size(), stranded, spread, nic_distance);
}

/// Not a column's title or a bus id, and nothing that NCCL's list would read as two names.
bool is_device_name(const std::string& name) {
  return !(name.starts_with("NIC") && parse_unsigned(name.substr(3))) &&
         name.find_first_of(":, ") == std::string::npos;
}

}  // namespace

GpuSet without(GpuSet gpus, const GpuSet& taken) {
  std::erase_if(gpus,
                [&](unsigned gpu) { return std::count(taken.begin(), taken.end(), gpu) > 0; });
  return gpus;
}

GpuSet choose_gpus(const Machine& machine, const GpuSet& free, unsigned count, unsigned nodes) {
  const std::set<GpuSet> sets = count_sets(free.size(), count) <= kMostSets
                                    ? every_set(free, count)
                                    : grown_sets(machine, free, count);
  const std::vector<GpuSet> domains = nvlink_groups(machine, free);
  GpuSet best = *sets.begin();
  if (sets.size() > 1) {
    auto least = cost_of(machine, domains, best, nodes);
    for (const GpuSet& set : sets) {
      if (const auto cost = cost_of(machine, domains, set, nodes); cost < least)
        std::tie(least, best) = std::tie(cost, set);
    }
  }
  std::sort(best.begin(), best.end());
  return best;
}

void place(JobPlan& plan, const Machine& machine, GpuSet gpus) {
  plan.nics.clear();
  const std::vector<const Nic*> assigned = assign_nics(machine, gpus);
  for (const Nic* nic : usable_nics(machine)) {
    // NCCL knows the speeds of those that are equally near, and chooses among them.
    for (std::size_t i = 0; i < gpus.size() && nic->name != kAssumedNic; ++i) {
      const Gpu& gpu = machine.gpu(gpus[i]);
      if (distance_to(gpu, *nic) == distance_to(gpu, *assigned[i])) add_once(plan.nics, nic->name);
    }
  }
  plan.cpus = cpus_of(machine, gpus);
  plan.numa_nodes = numa_nodes_of(machine, gpus);
  plan.gpus = std::move(gpus);
}

std::optional<std::string> warn_of_split(const Machine& machine, const GpuSet& gpus,
                                         const GpuSet& free) {
  const std::vector<GpuSet> groups = nvlink_groups(machine, gpus);
  const auto has_nvlinks = [&](unsigned gpu) { return total_nvlinks(machine.gpu(gpu)) > 0; };
  if (groups.size() == 1 || std::none_of(gpus.begin(), gpus.end(), has_nvlinks) ||
      !knows_links(machine))
    return std::nullopt;
  std::vector<std::string> names;
  names.reserve(groups.size());
  for (const GpuSet& group : groups) names.push_back(format_ranges(group));
  const double rate = all_reduce_busbw(machine, gpus).expected;
  std::string warning = fmt::format(
      "The GPUs are split over {} NVLink domains ({}), so an all-reduce crosses PCIe at about {} "
      "GB/s.",
      groups.size(), join(names, " | "), format_rate(rate));
  if (free.size() > gpus.size()) {
    const GpuSet better = choose_gpus(machine, free, gpus.size(), 1);
    const double better_rate = all_reduce_busbw(machine, better).expected;
    if (better_rate > 1.2 * rate)
      warning += fmt::format(" {} would give {}.", name_gpus(better), format_rate(better_rate));
  }
  return warning;
}

std::map<std::string, std::string> environment_of(const Machine& machine, const JobPlan& plan) {
  // Other machines' GPUs have other UUIDs.
  const bool by_uuid =
      plan.nodes == 1 && std::none_of(plan.gpus.begin(), plan.gpus.end(),
                                      [&](unsigned gpu) { return machine.gpu(gpu).uuid.empty(); });
  std::vector<std::string> devices;
  devices.reserve(plan.gpus.size());
  for (const unsigned gpu : plan.gpus)
    devices.push_back(by_uuid ? machine.gpu(gpu).uuid : std::to_string(gpu));
  // A process sees only one MIG instance.
  if (!plan.mig.empty()) devices = {plan.mig[0].uuid};
  std::map<std::string, std::string> variables{{"CUDA_DEVICE_ORDER", "PCI_BUS_ID"},
                                               {"CUDA_VISIBLE_DEVICES", join(devices, ",")}};
  const bool are_adapters =
      std::all_of(plan.nics.begin(), plan.nics.end(), [&](const std::string& name) {
        const Nic* nic = find_nic(machine, name);
        return nic != nullptr && nic->rdma == true && is_device_name(name);
      });
  // Without "=", mlx5_1 would match mlx5_10 too.
  if (!plan.nics.empty() && are_adapters) variables["NCCL_IB_HCA"] = "=" + join(plan.nics, ",");
  return variables;
}

}  // namespace farspan::advice
