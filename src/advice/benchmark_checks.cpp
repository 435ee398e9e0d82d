#include <array>

#include "advice/checks.hpp"
#include "advice/choice.hpp"
#include "base/text.hpp"
#include "base/units.hpp"
#include "topology/cost.hpp"
#include "topology/gpu_types.hpp"
#include "topology/readers.hpp"

namespace farspan::advice {
namespace {

using namespace topology;

/// Smaller messages measure latency.
constexpr double kLeastJudgedBytes = 32 << 20;
/// The seconds that a ring takes to get going, on one machine and for each further one.
constexpr double kStartSeconds = 45e-6;
constexpr double kNodeSeconds = 30e-6;
/// Where the NICs' speed is not known, a run is held only to these.
constexpr double kModestNicGbit = 100;
constexpr double kModestNicRate = 10.5;
/// GPUs without peer access stay below this share of their PCIe link.
constexpr double kStagedShare = 0.75;

/// These run as rings, at about the bus bandwidth of an all-reduce.
constexpr std::array kRated{"all_reduce", "all_gather", "reduce_scatter", "broadcast", "reduce"};

/// The least that a machine with these GPUs has: modules are on one board, cards far apart.
Machine plainest_machine(const GpuType& type, unsigned gpus, const NcclLog& log) {
  Machine machine{.sources = {kMatrixSource}};
  for (unsigned index = 0; index < gpus; ++index) {
    Gpu& gpu = machine.gpus.emplace_back(Gpu{.index = index, .name = std::string(type.name)});
    // Four modules are a mesh, in which a pair has a third of the links, and V100s' is sparser.
    const unsigned links = !type.is_module ? 0
                           : type.sm < 80  ? 1
                           : gpus <= 4     ? type.nvlinks / 3
                                           : type.nvlinks;
    for (unsigned other = 0; other < gpus; ++other) {
      if (other != index) gpu.peers[other] = {links, Distance::sys};
    }
  }
  for (const auto& [name, gbit] : log.nics)
    machine.nics.push_back({.name = name, .gbit_per_s = gbit, .rdma = true});
  return machine;
}

class Judge {
 public:
  Judge(Findings& findings, Benchmark& run, const NcclLog& log, const MachineOptions& options)
      : findings_(findings),
        run_(run),
        log_(log),
        options_(options),
        ranks_(log.devices.size() == run.ranks.size() || run.ranks.empty() ? log.devices
                                                                           : run.ranks) {}

  void judge(const Machine* given) {
    const BenchmarkResult& result = run_.result;
    if (std::count(kRated.begin(), kRated.end(), result.collective) == 0) {
      return abstain("The model predicts rings, and this collective is not one.",
                     "Run all_reduce_perf -b 8 -e 8G -f 2.");
    }
    if (run_.largest_bytes < kLeastJudgedBytes)
      return abstain("Its messages are too small to show bandwidth.",
                     "Run it with -b 8 -e 8G -f 2.");
    nodes_ = result.hosts.value_or(log_.nodes);
    if (!result.ranks || nodes_ == 0 || *result.ranks / nodes_ > kMaxGpus) {
      return abstain("The output does not say which GPUs on how many machines ran it.",
                     "Give the whole output, with its \"Rank\" lines.");
    }
    if (!take_machine(given)) return;
    const bool knows_speed = std::any_of(machine_.nics.begin(), machine_.nics.end(),
                                         [](const Nic& nic) { return nic.gbit_per_s > 0; });
    run_.result.expected = all_reduce_busbw(machine_, gpus_, nodes_);
    double floor = run_.result.expected->low;
    if (nodes_ > 1 && !knows_speed) {
      const GpuType* type = find_gpu_type(machine_.gpu(gpus_[0]).name);
      if (machine_.nics.empty() && (type == nullptr || !type->is_module || type->sm < 80)) {
        return abstain("The speed of the network is not known.",
                       "Give it with --nic-gbit, or run with NCCL_DEBUG=INFO.");
      }
      floor = modest_floor(type);
    }
    if (result.peak_busbw < reachable(floor)) return report_shortfall(floor);
    if (nodes_ == 1) {
      check_staging();
      doubt_bridges();
    } else if (machine_.nics.empty() || machine_.nics[0].name == kAssumedNic) {
      run_.result.expected.reset();
      abstain("Its NICs are not known; it does reach what a single one gives.",
              "Add the output of `nvidia-smi topo -m`, with --nic-gbit.");
    } else if (result.peak_busbw < reachable(run_.result.expected->low)) {
      abstain("It is slow for the NICs that such GPUs usually have, but their speed is not known.",
              "Give it with --nic-gbit; `ibstat` shows it.");
    }
  }

 private:
  void abstain(const char* cause, const char* fix) {
    findings_.push_back({"need-more", Severity::info,
                         fmt::format("The {} run is not rated. {}", run_.result.collective, cause),
                         run_.place, fix});
  }

  /// With no topology, cards are taken to have no bridge.
  void doubt_bridges() {
    const GpuType* type = find_gpu_type(machine_.gpu(gpus_[0]).name);
    if (has_topology_ || type == nullptr || type->is_module || type->nvlinks == 0 ||
        run_.result.peak_busbw > run_.result.expected->high)
      return;
    findings_.push_back(
        {"need-more", Severity::info,
         "The run goes at the pace of PCIe. If the cards have NVLink bridges, the job crosses "
         "domains.",
         measured() + '.',
         "Add the output of `nvidia-smi topo -m`, and the log of NCCL_DEBUG=INFO."});
  }

  bool take_machine(const Machine* given) {
    const std::string name = !options_.gpu_type.empty() ? options_.gpu_type
                             : run_.ranks.empty()       ? ""
                                                        : run_.ranks.begin()->second.name;
    const GpuType* type = find_gpu_type(name);
    if (given != nullptr && knows_links(*given)) {
      gpus_ = locate(*given, ranks_);
      const GpuType* known = gpus_.empty() ? nullptr : find_gpu_type(given->gpu(gpus_[0]).name);
      const bool is_other = type != nullptr && !gpus_.empty() &&
                            (widest_link(given->gpu(gpus_[0])) > type->nvlinks ||
                             (known != nullptr && known->sm != type->sm));
      if (gpus_.empty() || is_other) {
        findings_.push_back({"other-machine", Severity::info,
                             "The topology is not of the machine that ran this, so it is left out.",
                             fmt::format("{}: {} of type {}", run_.place,
                                         count_of(*run_.result.ranks / nodes_, "GPU"), quote(name)),
                             "Run `nvidia-smi topo -m` where the job ran."});
      } else {
        machine_ = *given;
        for (Gpu& gpu : machine_.gpus) gpu.name = gpu.name.empty() ? name : gpu.name;
        for (Nic& nic : machine_.nics)
          nic.gbit_per_s = log_.nics.contains(nic.name) ? log_.nics.at(nic.name) : nic.gbit_per_s;
        complete(machine_, {});
        check_placement(findings_, machine_, gpus_, nodes_ > 1);
        return has_topology_ = true;
      }
    }
    if (type == nullptr) {
      abstain("Its GPU is not known.",
              "Add the output of `nvidia-smi topo -m`, or name the GPU with --gpu-type.");
      return false;
    }
    machine_ = plainest_machine(*type, std::max(*run_.result.ranks / nodes_, 1U), log_);
    complete(machine_, {.nic_gbit_per_s = options_.nic_gbit_per_s});
    gpus_ = all_gpus(machine_);
    return true;
  }

  [[nodiscard]] double modest_floor(const GpuType* type) const {
    Machine modest = machine_;
    complete(modest, {.nic_gbit_per_s = kModestNicGbit});
    const double floor = all_reduce_busbw(modest, gpus_, nodes_).low;
    if (type == nullptr || type->sm < 80) return floor / 4;  // Older clusters often have 25 Gb/s.
    return type->is_module ? std::max(floor, kModestNicRate) : floor;
  }

  /// What is left of a rate at the run's largest size.
  [[nodiscard]] double reachable(double rate) const {
    const double start = kStartSeconds + kNodeSeconds * (nodes_ - 1);
    return run_.largest_bytes / (run_.largest_bytes / rate + 1e9 * start);
  }

  [[nodiscard]] std::string measured() const {
    return fmt::format("{}: {} peaks at {} GB/s on {}", run_.place, run_.result.collective,
                       format_rate(run_.result.peak_busbw), count_of(*run_.result.ranks, "rank"));
  }

  void report_shortfall(double floor) {
    const Bandwidth& expected = *run_.result.expected;
    std::string evidence =
        fmt::format("{}; expected about {} and at least {}, limited by {}.", measured(),
                    format_rate(expected.expected), format_rate(reachable(floor)), expected.limit);
    if (!has_topology_)
      evidence += " With no topology given, the plainest machine with these GPUs is assumed.";
    if (has_topology_ && gpus_.size() < machine_.gpus.size() && !ranks_.begin()->second.index &&
        machine_.gpus[0].pci.bus_id.empty()) {
      evidence +=
          " The table has CUDA's numbers, so under CUDA_VISIBLE_DEVICES these may be other GPUs.";
    }
    for (const std::string& assumption : expected.assumptions) evidence += ' ' + assumption;
    std::string fix =
        "Run it again with NCCL_DEBUG=INFO and give that log, with the output of `nvidia-smi topo "
        "-m`. ";
    if (nodes_ > 1) {
      fix +=
          "Channels \"via NET/Socket\" mean that the RDMA library or network plug-in is missing; "
          "`ib_write_bw` tests the network alone.";
    } else if (nvlink_groups(machine_, gpus_).size() == 1) {
      fix +=
          "Channels \"via SHM\" mean that NVLink is not used, as when CUDA_VISIBLE_DEVICES spans "
          "two domains; `nvidia-smi nvlink -s` shows links that are down.";
    } else {
      fix +=
          "`sudo farspan doctor --measure` on the machine finds narrow PCIe links, ACS and the "
          "IOMMU.";
    }
    for (const char* code : {"socket-fallback", "p2p-disabled", "no-gpudirect-rdma", "nvlink-down",
                             "pcie-downgraded", "far-nic"}) {
      if (has_problem(findings_, code)) fix = fmt::format("Fix {} first, and measure again.", code);
    }
    findings_.push_back({"below-expected", Severity::warning,
                         "The run is slower than this hardware should be.", evidence, fix});
    if (nodes_ == 1) check_staging();
  }

  /// The model already expects little of GPUs without peer access, but their owner may not.
  void check_staging() {
    if (has_problem(findings_, "p2p-disabled") || nvlink_groups(machine_, gpus_).size() == 1 ||
        has_peer_access(machine_, gpus_[0], gpus_[1]))
      return;
    std::vector<std::string> assumptions;
    const double link = pcie_rate(machine_.gpu(gpus_[0]), assumptions);
    if (run_.result.peak_busbw >= reachable(kStagedShare * link)) return;
    const bool is_stated = link_between(machine_.gpu(gpus_[0]), gpus_[1]).p2p.has_value();
    findings_.push_back(
        {"p2p-disabled", Severity::warning,
         is_stated ? "The driver refuses peer access, so the GPUs talk through host memory."
                   : "The GPUs most likely talk through host memory, as stock GeForce drivers have "
                     "no peer access.",
         fmt::format("{}, where PCIe carries {}.", measured(), format_rate(link)),
         "`nvidia-smi topo -p2p r` tells for certain. Without peer access, prefer pipeline or data "
         "parallelism to tensor parallelism."});
  }

  Findings& findings_;
  Benchmark& run_;
  const NcclLog& log_;
  const MachineOptions& options_;
  const std::map<unsigned, RankDevice>& ranks_;
  Machine machine_;
  GpuSet gpus_;
  unsigned nodes_ = 0;
  bool has_topology_ = false;
};

}  // namespace

GpuSet locate(const Machine& machine, const std::map<unsigned, RankDevice>& ranks) {
  GpuSet gpus;
  for (const auto& [rank, device] : ranks) {
    if (device.host != ranks.begin()->second.host) continue;
    const auto on_bus = [bus = device.bus](const Gpu& gpu) {
      return bus && number_after(gpu.pci.bus_id, ":", 16) == bus;
    };
    const auto by_number = [index = device.index.value_or(device.ordinal)](const Gpu& gpu) {
      return gpu.index == index;
    };
    const bool is_by_bus = std::count_if(machine.gpus.begin(), machine.gpus.end(), on_bus) == 1;
    const auto found = std::find_if(machine.gpus.begin(), machine.gpus.end(), [&](const Gpu& gpu) {
      return is_by_bus ? on_bus(gpu) : by_number(gpu);
    });
    if (found == machine.gpus.end() || std::count(gpus.begin(), gpus.end(), found->index) > 0)
      return {};
    gpus.push_back(found->index);
  }
  return knows_links(machine) ? gpus : GpuSet{};
}

void check_placement(Findings& findings, const Machine& machine, const GpuSet& gpus,
                     bool spans_machines) {
  if (const auto warning = warn_of_split(machine, gpus, all_gpus(machine));
      warning && !has_problem(findings, "crosses-nvlink-domains")) {
    findings.push_back({"crosses-nvlink-domains", Severity::warning,
                        "The job's GPUs are not all joined by NVLink, and the slowest hop sets the "
                        "pace of every ring.",
                        *warning,
                        "Keep each group that all-reduces within one domain, as `farspan plan` "
                        "does, and cross domains by pipeline or data parallelism."});
  }
  const std::vector<const Nic*> nics = assign_nics(machine, gpus);
  bool are_all_far = spans_machines && !nics.empty();
  for (std::size_t i = 0; i < nics.size(); ++i)
    are_all_far = are_all_far && distance_to(machine.gpu(gpus[i]), *nics[i]) == Distance::sys;
  if (are_all_far && !has_problem(findings, "far-nic")) {
    findings.push_back(
        {"far-nic", Severity::warning,
         "Every NIC is on another NUMA node than the job's GPUs, which about halves its rate.",
         fmt::format("The nearest NIC to {} is SYS.", name_gpus(gpus)),
         fmt::format("Use the GPUs that `farspan plan --gpus {} --nodes 2` chooses. "
                     "NCCL_NET_GDR_LEVEL=SYS does not shorten the way.",
                     gpus.size())});
  }
}

void check_benchmark(Findings& findings, Benchmark& run, const NcclLog& log, const Machine* machine,
                     const MachineOptions& options) {
  if (!run.wrong.empty()) {
    findings.push_back(
        {"wrong-results", Severity::error, "The collective returned wrong values.", run.wrong,
         run.is_on_host() ? "Run it again over another transport, and test the machines' memory."
                          : "Stop using the machine. Run `sudo farspan doctor` for ACS and the "
                            "IOMMU, and `nvidia-smi -q -d ECC` for bad memory."});
  }
  if (run.is_on_host() && run.result.ranks != 1U) return;  // The model knows only GPUs.
  if (!run.result.ranks && log.ranks != 0) run.result.ranks = log.ranks;
  if (run.result.ranks != 1U) return Judge(findings, run, log, options).judge(machine);
  const bool are_many = run.first_ranks > 1;
  findings.push_back(
      {"single-rank", Severity::warning,
       "The run had one rank, so nothing was communicated and its figures mean nothing.",
       fmt::format("{}: {}", run.place,
                   are_many
                       ? fmt::format("{} processes each call themselves rank 0", run.first_ranks)
                       : "only rank 0 ran"),
       run.is_on_host() ? "Start it with several ranks; see `farspan bench collective --help`."
       : are_many ? "Build nccl-tests with MPI=1, against the MPI whose mpirun or srun starts it."
                  : "Add -g N for N GPUs, or start it with mpirun."});
}

}  // namespace farspan::advice
