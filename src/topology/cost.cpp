#include "topology/cost.hpp"

#include <limits>
#include <numeric>

#include "base/fail.hpp"
#include "base/text.hpp"
#include "topology/gpu_types.hpp"
#include "topology/words.hpp"

namespace farspan {
namespace topology {
namespace {

/// The shares of a link's planning rate that healthy machines reach.
struct Shares {
  double low;
  double expected;
  double high;
};

constexpr Shares kNvlinkRing{0.78, 0.95, 1.08};
/// NVSwitches from Hopper on can reduce by themselves, which bus bandwidth counts as a faster link.
constexpr double kSharpHigh = 1.35;
constexpr Shares kNvlinkCopy{0.85, 1.08, 1.25};
constexpr Shares kSwitchedPcie{0.55, 0.85, 1.1};
constexpr Shares kThroughHost{0.36, 0.6, 1.05};
constexpr Shares kPcieCopy{0.7, 1.05, 1.25};

/// NCCL plans with 12 GB/s for a link whose wire carries 15.75.
constexpr double kPcieShare = 12 / (8.0 * 128 / 130 * 2);
/// A lower rate from hwloc is that of an idle GPU, which slows its link.
constexpr double kIdleLink = 5;
/// What a few TCP streams carry through one NIC.
constexpr double kTcpRate = 5;
/// What RDMA gets of a NIC's wire, and of the wire of its slot.
constexpr double kRdmaShare = 0.9;
constexpr double kNicSlotShare = 0.85;
/// The low end of what the sockets' link gives. Peer traffic is expected to get no more.
constexpr double kSocketsLow = 0.55;
/// In the middle of `socket_rate`'s figures.
constexpr double kUsualSocketRate = 16;

constexpr const char* kAskForType = "; name the GPU with --gpu-type";

Bandwidth scaled(double rate, Shares shares, std::string limit) {
  return {rate * shares.low, rate * shares.expected, rate * shares.high, std::move(limit)};
}

/// The slower of two stages, which each byte passes one after the other.
Bandwidth slower(Bandwidth a, Bandwidth b) {
  if (b.expected < a.expected) std::swap(a, b);
  a.low = std::min(a.low, b.low);
  for (const std::string& assumption : b.assumptions) add_once(a.assumptions, assumption);
  return a;
}

/// More than 12 links came with Hopper.
bool looks_like_hopper(const Gpu& gpu) { return total_nvlinks(gpu) > 12; }

unsigned guess_generation(const Gpu& gpu) {
  if (gpu.pci.max_link.generation != 0) return gpu.pci.max_link.generation;
  if (gpu.sm != 0) return gpu.sm >= 90 ? 5 : gpu.sm >= 80 ? 4 : 3;
  return looks_like_hopper(gpu) ? 5 : 4;
}

/// NCCL's planning rate for one link.
double nvlink_rate(const Gpu& gpu, std::vector<std::string>& assumptions) {
  if (gpu.sm != 0)
    return gpu.sm >= 100 ? 40.1 : gpu.sm >= 90 ? 20.6 : gpu.sm == 86 ? 12 : gpu.sm >= 70 ? 20 : 18;
  if (gpu.nvlink_gb_per_s > 0) return 0.8 * gpu.nvlink_gb_per_s;
  const double rate = looks_like_hopper(gpu) ? 20.6 : 20;
  add_once(assumptions,
           fmt::format("An NVLink is taken to carry {} GB/s, as on {}{}.", rate,
                       looks_like_hopper(gpu) ? "an H100" : "a V100 or A100", kAskForType));
  return rate;
}

/// NCCL's planning rate between sockets, or 0.
double socket_rate(const Processor& cpu) {
  if (cpu.vendor == "GenuineIntel" && cpu.family == 6)
    return cpu.model >= 0xCF ? 40 : cpu.model >= 0x8F ? 22 : cpu.model >= 0x55 ? 10 : 6;
  if (cpu.vendor == "AuthenticAMD") return 16;
  return cpu.arch.starts_with("ppc") ? 32 : cpu.arch == "aarch64" || cpu.arch == "arm64" ? 6 : 0;
}

/// The fewest links whose loss would split these GPUs, by Stoer and Wagner. Every ring crosses
/// every cut, so that many rings fit.
unsigned narrowest_cut(const Machine& machine, const GpuSet& gpus) {
  std::vector<std::vector<unsigned>> links;
  for (const unsigned a : gpus) {
    auto& row = links.emplace_back();
    for (const unsigned b : gpus) row.push_back(link_between(machine.gpu(a), b).nvlinks);
  }
  std::vector<std::size_t> left(gpus.size());
  std::iota(left.begin(), left.end(), 0);
  unsigned narrowest = std::numeric_limits<unsigned>::max();
  for (; left.size() > 1; left.pop_back()) {
    std::vector<unsigned> pull(gpus.size());
    for (auto next = left.begin(); next != left.end(); ++next) {
      std::iter_swap(next, std::max_element(next, left.end(),
                                            [&](auto a, auto b) { return pull[a] < pull[b]; }));
      for (auto other = next + 1; other != left.end(); ++other)
        pull[*other] += links[*next][*other];
    }
    const std::size_t last = left.back();
    const std::size_t keeper = left.end()[-2];
    narrowest = std::min(narrowest, pull[last]);
    for (const std::size_t other : left)
      links[other][keeper] = links[keeper][other] += links[last][other];
  }
  return narrowest;
}

Bandwidth nvlink_ring(const Machine& machine, const GpuSet& gpus) {
  std::vector<std::string> assumptions;
  double rate = std::numeric_limits<double>::max();
  unsigned switched = std::numeric_limits<unsigned>::max();
  for (const unsigned index : gpus) {
    rate = std::min(rate, nvlink_rate(machine.gpu(index), assumptions));
    switched = std::min(switched, machine.gpu(index).switch_nvlinks);
  }
  const unsigned links = switched > 0 ? switched : narrowest_cut(machine, gpus);
  Bandwidth ring = scaled(
      links * rate, kNvlinkRing,
      fmt::format("{} of {} GB/s {}", count_of(links, "NVLink"), format_rate(rate),
                  switched > 0 ? "from each GPU to the NVSwitches" : "within " + name_gpus(gpus)));
  if (switched > 0 && gpus.size() > 2 && rate > 20) ring.high = links * rate * kSharpHigh;
  ring.assumptions = std::move(assumptions);
  return ring;
}

/// Between two GPUs over PCIe, while all of `busy` send.
Bandwidth pcie_hop(const Machine& machine, unsigned a, unsigned b, const GpuSet& busy,
                   Shares direct) {
  std::vector<std::string> assumptions;
  const Gpu& from = machine.gpu(a);
  double rate = std::min(pcie_rate(from, assumptions), pcie_rate(machine.gpu(b), assumptions));
  const PeerLink link = link_between(from, b);
  const std::string pair = fmt::format("between GPUs {} and {} ({})", a, b, to_string(link.pcie));
  const bool is_near = link.pcie <= Distance::pxb;
  const bool has_access = has_peer_access(machine, a, b);
  if (!link.p2p && (is_near || !has_access)) {
    assumptions.emplace_back(has_access
                                 ? "Peer access is taken to work; `nvidia-smi topo -p2p r` tells."
                                 : "Peer access is taken to be off, as GeForce drivers have it; "
                                   "`nvidia-smi topo -p2p r` tells.");
  }
  Bandwidth hop;
  if (is_near && has_access) {
    hop = scaled(rate, direct, "PCIe " + pair);
  } else {
    // Neighbours that cannot reach each other all go through their switch's one uplink.
    const auto sharers = std::count_if(busy.begin(), busy.end(), [&](unsigned other) {
      const PeerLink near = link_between(from, other);
      return near.nvlinks == 0 && near.pcie <= Distance::pxb && !has_peer_access(machine, a, other);
    });
    rate /= static_cast<double>(1 + sharers);
    hop = scaled(rate, kThroughHost,
                 fmt::format("PCIe and host memory {}{}", pair,
                             sharers > 0 ? ", through a shared uplink" : ""));
    const double sockets = socket_rate(machine.processor);
    if (link.pcie == Distance::sys && sockets > 0 && sockets < hop.expected) {
      hop = {kSocketsLow * sockets, sockets, std::min(hop.high, 1.6 * sockets),
             "the processors' link " + pair};
    }
  }
  hop.assumptions = std::move(assumptions);
  return hop;
}

/// The slowest hop that a ring through all groups cannot avoid: that of their best spanning tree.
Bandwidth crossing(const Machine& machine, const GpuSet& gpus, std::vector<GpuSet> groups) {
  const auto closeness = [&](unsigned a, unsigned b) {
    return std::pair(!has_peer_access(machine, a, b), link_between(machine.gpu(a), b).pcie);
  };
  struct Way {
    std::pair<bool, Distance> cost;
    unsigned from;
  };
  std::map<unsigned, Way> ways;  // To each GPU that is not in the tree yet.
  for (const unsigned gpu : gpus) ways[gpu] = {{true, Distance::unknown}, groups[0][0]};
  std::optional<Bandwidth> slowest;
  for (auto group = groups.begin();;) {
    for (const unsigned gpu : *group) ways.erase(gpu);
    if (ways.empty()) return slowest.value_or(Bandwidth{});
    for (auto& [to, way] : ways) {
      for (const unsigned from : *group) {
        if (const auto cost = closeness(from, to); cost < way.cost) way = {cost, from};
      }
    }
    const auto next = std::min_element(
        ways.begin(), ways.end(), [](auto& a, auto& b) { return a.second.cost < b.second.cost; });
    const Bandwidth hop = pcie_hop(machine, next->second.from, next->first, gpus, kSwitchedPcie);
    slowest = slowest ? slower(*slowest, hop) : hop;
    group = std::find_if(groups.begin(), groups.end(), [&](const GpuSet& other) {
      return std::binary_search(other.begin(), other.end(), next->first);
    });
  }
}

void require_links(const Machine& machine) {
  if (knows_links(machine)) return;
  fail(ErrorCode::invalid_argument,
       "{} does not say how the GPUs are connected; add the output of `nvidia-smi topo -m`",
       join(machine.sources, " with "));
}

Bandwidth within_machine(const Machine& machine, const GpuSet& gpus) {
  require_links(machine);
  const std::vector<GpuSet> groups = nvlink_groups(machine, gpus);
  Bandwidth result =
      groups.size() > 1 ? crossing(machine, gpus, groups) : nvlink_ring(machine, gpus);
  for (const GpuSet& group : groups) {
    if (groups.size() == 1 || group.size() == 1) continue;
    // What is assumed of links that limit nothing is of no interest.
    if (Bandwidth ring = nvlink_ring(machine, group); ring.expected < result.expected)
      result = slower(result, std::move(ring));
  }
  if (!knows_nvlinks(machine)) {
    result.assumptions.emplace_back(
        "The sources would not show NVLinks, so there are taken to be none; add `nvidia-smi topo "
        "-m`.");
  }
  return result;
}

/// The share of a NIC's rate that NCCL reaches from a GPU.
double nic_share(const Gpu& gpu, const Nic& nic) {
  const Distance distance = distance_to(gpu, nic);
  if (distance == Distance::sys) return 0.45;
  const bool is_direct =
      distance <= Distance::pxb && gpu.gpudirect_rdma != false && nic.gpudirect_rdma != false;
  return is_direct ? kRdmaShare : 0.72;
}

double nic_rate(const Gpu& gpu, const Nic& nic, std::vector<std::string>& assumptions) {
  double gbit = nic.gbit_per_s;
  if (gbit == 0) {
    gbit = nic.rdma == false ? 10 : 100 << (std::clamp(guess_generation(gpu), 3U, 6U) - 3);
    add_once(
        assumptions,
        fmt::format("A NIC is taken to run at {} Gb/s; give its speed with --nic-gbit.", gbit));
  }
  double rate = std::min(gbit / 8, pcie_rate(gpu, assumptions) / kPcieShare * 0.85);
  if (nic.pci.link.gb_per_s > 0) rate = std::min(rate, nic.pci.link.gb_per_s * kNicSlotShare);
  return nic.rdma == false ? std::min(0.9 * rate, kTcpRate) : rate * nic_share(gpu, nic);
}

bool share_a_socket(const Machine& machine, const PciLocation& a, const PciLocation& b) {
  const auto socket_of = [&](const PciLocation& pci) {
    const NumaNode* node = pci.numa ? find_numa_node(machine, *pci.numa) : nullptr;
    return node != nullptr ? node->socket : std::nullopt;
  };
  return socket_of(a) && socket_of(a) == socket_of(b);
}

}  // namespace

double pcie_rate(const Gpu& gpu, std::vector<std::string>& assumptions) {
  const PcieLink& link = gpu.pci.link;
  if (link.width != 0 || link.gb_per_s > kIdleLink) return kPcieShare * link.gb_per_s;
  const PcieLink guess = make_pcie_link(guess_generation(gpu), 16);
  const bool is_known = gpu.pci.max_link.generation != 0 || gpu.sm != 0;
  add_once(assumptions, fmt::format("A GPU's slot is taken to be {}{}.", describe(guess),
                                    is_known ? "" : kAskForType));
  return kPcieShare * guess.gb_per_s;
}

bool has_peer_access(const Machine& machine, unsigned a, unsigned b) {
  if (const auto stated = link_between(machine.gpu(a), b).p2p) return *stated;
  const auto is_geforce = [](const Gpu& gpu) {
    const GpuType* type = find_gpu_type(gpu.name);
    return type != nullptr ? !type->has_gpudirect : contains(gpu.name, "GeForce");
  };
  return !is_geforce(machine.gpu(a)) && !is_geforce(machine.gpu(b));
}

Bandwidth host_copy_bandwidth(const Machine& machine, unsigned gpu) {
  std::vector<std::string> assumptions;
  Bandwidth copy = scaled(pcie_rate(machine.gpu(gpu), assumptions), kPcieCopy,
                          fmt::format("the PCIe link of GPU {}", gpu));
  copy.assumptions = std::move(assumptions);
  return copy;
}

Bandwidth network_bandwidth(const Machine& machine, const GpuSet& gpus) {
  Bandwidth result;
  std::vector<const Nic*> nics = assign_nics(machine, gpus);
  const Nic supposed{.name = "one NIC", .rdma = true};
  if (nics.empty()) {
    nics.assign(gpus.size(), &supposed);
    result.assumptions.emplace_back(
        "The sources show no NIC, so a job on several nodes is taken to have one on each, with "
        "RDMA.");
  }
  // Rings leave through the GPU that suits each NIC best.
  std::map<std::string, double> rates;
  for (std::size_t i = 0; i < gpus.size(); ++i) {
    double& rate = rates[nics[i]->name];
    rate = std::max(rate, nic_rate(machine.gpu(gpus[i]), *nics[i], result.assumptions));
  }
  for (const auto& [name, rate] : rates) result.expected += rate;
  result.low = 0.6 * result.expected;
  result.high = 1.4 * result.expected;
  result.limit = fmt::format(
      "the network, through {}{}",
      rates.size() == 1 ? printable(rates.begin()->first) : count_of(rates.size(), "NIC"),
      nics[0]->rdma == false ? " by TCP" : "");
  return result;
}

RdmaRates rdma_rates(const Machine& machine, const Gpu& gpu, const std::vector<Nic>& nics) {
  const Distance distance = nics.empty() ? Distance::unknown : distance_to(gpu, nics[0]);
  if (distance == Distance::unknown) return {};
  RdmaRates rates;
  rates.crosses_sockets =
      distance == Distance::sys && std::any_of(nics.begin(), nics.end(), [&](const Nic& nic) {
        return !share_a_socket(machine, gpu.pci, nic.pci);
      });
  double network = 0;
  for (const Nic& nic : nics) {
    if (nic.gbit_per_s <= 0) return rates;
    const double wire = nic.gbit_per_s / 8;
    const double slot = nic.pci.link.gb_per_s * kNicSlotShare;
    network += kRdmaShare * (slot > 0 ? std::min(wire, slot) : wire);
  }
  std::vector<std::string> assumptions;
  const Shares shares = distance <= Distance::pxb ? kPcieCopy : kThroughHost;
  rates.direct = std::min(network, pcie_rate(gpu, assumptions) * shares.expected);
  if (rates.crosses_sockets) {
    const double sockets = socket_rate(machine.processor);
    rates.direct = std::min(rates.direct, kSocketsLow * (sockets > 0 ? sockets : kUsualSocketRate));
  }
  rates.staged = std::min(network, host_copy_bandwidth(machine, gpu.index).expected);
  return rates;
}

double all_reduce_latency(const Machine& machine, const GpuSet& gpus, unsigned nodes) {
  // NCCL's figures for its low-latency protocol.
  const double steps = 2.0 * (static_cast<double>(gpus.size()) * nodes - 1);
  const double network_steps = 2.0 * (nodes - 1);
  const double hop = nvlink_groups(machine, gpus).size() == 1 ? 0.6 : 1;
  return steps == 0 ? 0 : 6.6 + (steps - network_steps) * hop + network_steps * 2.7;
}

}  // namespace topology

Bandwidth all_reduce_busbw(const Machine& machine, const std::vector<unsigned>& gpus,
                           unsigned nodes) {
  topology::check_gpus(machine, gpus);
  if (nodes == 0) fail(ErrorCode::invalid_argument, "a job needs at least one node");
  if (nodes == 1)
    return gpus.size() == 1 ? Bandwidth{.limit = "none, as one rank sends nothing"}
                            : topology::within_machine(machine, gpus);
  const Bandwidth network = topology::network_bandwidth(machine, gpus);
  return gpus.size() == 1 ? network
                          : topology::slower(network, topology::within_machine(machine, gpus));
}

Bandwidth copy_bandwidth(const Machine& machine, unsigned from, unsigned to) {
  topology::check_gpus(machine, {from, to});
  topology::require_links(machine);
  const unsigned links = topology::link_between(machine.gpu(from), to).nvlinks;
  if (links == 0) return topology::pcie_hop(machine, from, to, {}, topology::kPcieCopy);
  std::vector<std::string> assumptions;
  Bandwidth copy = topology::scaled(links * topology::nvlink_rate(machine.gpu(from), assumptions),
                                    topology::kNvlinkCopy, topology::count_of(links, "NVLink"));
  copy.assumptions = std::move(assumptions);
  return copy;
}

}  // namespace farspan
