#include <fstream>
#include <memory>

#include "base/fail.hpp"
#include "base/text.hpp"
#include "base/units.hpp"
#include "cli/commands.hpp"
#include "cli/machine.hpp"
#include "cli/output.hpp"
#include "topology/paths.hpp"
#include "topology/words.hpp"

namespace farspan::cli {
namespace {

using namespace topology;
using Cells = std::vector<std::vector<std::string>>;

std::string or_dash(const std::string& text) { return text.empty() ? "-" : printable(text); }
std::string or_dash(std::optional<unsigned> number) {
  return number ? std::to_string(*number) : "-";
}

/// Nothing if there is only the heading.
std::string table(const Cells& rows) { return rows.size() > 1 ? '\n' + format_table(rows) : ""; }

std::string describe_domains(const Machine& machine) {
  if (machine.gpus.size() < 2) return "";
  if (!knows_nvlinks(machine))
    return "NVLink domains: not known; add the output of `nvidia-smi topo -m`\n";
  const std::vector<GpuSet> domains = nvlink_domains(machine);
  if (domains.size() == machine.gpus.size())
    return "NVLink domains: none; every GPU is on its own\n";
  std::vector<std::string> names;
  names.reserve(domains.size());
  for (const GpuSet& domain : domains) names.push_back(format_ranges(domain));
  return "NVLink domains: " + join(names, " | ") + '\n';
}

std::string describe_rates(const std::vector<topology::Tier>& tiers,
                           const std::vector<Ring>& rings) {
  Cells reductions{{"ALL-REDUCE", "BUS BANDWIDTH", "LIMIT"}};
  for (const Ring& ring : rings)
    reductions.push_back({name_gpus(ring.gpus), format_bandwidth(ring.busbw), ring.busbw.limit});
  Cells copies{{"LINK", "PAIRS", "SUCH AS", "ONE COPY", "PATH"}};
  for (const topology::Tier& tier : tiers) {
    copies.push_back({tier.link, std::to_string(tier.pairs.size()),
                      fmt::format("{} and {}", tier.pairs[0].first, tier.pairs[0].second),
                      format_bandwidth(tier.copy), tier.path});
  }
  return table(reductions) + table(copies);
}

std::string describe_devices(const Machine& machine) {
  Cells gpus{{"GPU", "NUMA", "CPUS", "NVLINKS", "SLOT", "NEAREST NICS"}};
  Cells instances{{"GPU", "MIG INSTANCES"}};
  for (const Gpu& gpu : machine.gpus) {
    const std::vector<std::string> nics = nearest_nics(machine, gpu.index);
    const bool is_counted = gpu.nvlinks || knows_nvlinks(machine);
    gpus.push_back(
        {std::to_string(gpu.index), or_dash(gpu.pci.numa), or_dash(format_ranges(gpu.cpus)),
         is_counted ? std::to_string(total_nvlinks(gpu)) : "-", or_dash(describe(gpu.pci.link)),
         nics.empty()
             ? "-"
             : fmt::format("{} ({})", printable(join(nics)), to_string(gpu.nics.at(nics[0])))});
    std::vector<std::string> profiles;
    profiles.reserve(gpu.mig.size());
    for (const MigInstance& instance : gpu.mig) profiles.push_back(printable(instance.profile));
    if (!profiles.empty()) instances.push_back({std::to_string(gpu.index), join(profiles)});
  }
  Cells others{{"KIND", "NUMA", "SLOT", "SPEED", "NAME"}};
  for (const Nic& nic : machine.nics) {
    const std::string speed = nic.usable == false  ? "down"
                              : nic.gbit_per_s > 0 ? format_rate(nic.gbit_per_s) + " Gb/s"
                                                   : "-";
    others.push_back({nic.rdma == true ? "RDMA NIC" : "NIC", or_dash(nic.pci.numa),
                      or_dash(describe(nic.pci.link)), speed, printable(nic.name)});
  }
  for (const Drive& drive : machine.drives)
    others.push_back({"NVMe", or_dash(drive.pci.numa), or_dash(describe(drive.pci.link)), "-",
                      printable(drive.name)});
  Cells nodes{{"NUMA", "SOCKET", "MEMORY", "CPUS"}};
  for (const NumaNode& node : machine.numa_nodes) {
    nodes.push_back({std::to_string(node.id), or_dash(node.socket),
                     node.memory_bytes > 0 ? format_size(node.memory_bytes) : "-",
                     node.memory_only
                         ? "none" + (node.kind.empty() ? "" : " (" + printable(node.kind) + ')')
                         : or_dash(format_ranges(node.cpus))});
  }
  return table(gpus) + table(instances) + table(others) + table(nodes);
}

std::string describe_gpudirect(const Machine& machine) {
  Cells rows{{"GPUDIRECT", "GPUS", "STATE", "WHY"}};
  for (const auto& [name, path] :
       {std::pair{"peer", &peer_path}, {"RDMA", &rdma_path}, {"storage", &storage_path}}) {
    std::map<std::pair<Verdict::State, std::string>, GpuSet> alike;
    for (const Gpu& gpu : machine.gpus) {
      const Verdict verdict = path(machine, gpu);
      alike[{verdict.state, verdict.reason}].push_back(gpu.index);
    }
    for (const auto& [verdict, gpus] : alike)
      rows.push_back(
          {name, format_ranges(gpus), std::string(to_string(verdict.first)), verdict.second});
  }
  return table(rows);
}

std::string describe_machine(const Machine& machine) {
  const std::vector<topology::Tier> tiers = bandwidth_tiers(machine);
  const std::vector<Ring> rings = notable_rings(machine);
  return fmt::format("{}, read from {}\n", printable(describe_gpus(machine)),
                     join(machine.sources)) +
         describe_domains(machine) + describe_rates(tiers, rings) + describe_devices(machine) +
         describe_gpudirect(machine) + format_remarks("Assumptions", assumptions_of(tiers, rings)) +
         format_remarks("Notes", machine.notes);
}

void save_picture(const std::string& path, const std::string& svg) {
  // `--svg matrix.txt` is an easy slip.
  if (!lowercase(path).ends_with(".svg"))
    fail(ErrorCode::invalid_argument,
         "--svg takes the picture's name, which ends in .svg, or -; not {}", quote(path));
  std::ofstream file(path);
  if (!(file << svg << std::flush)) fail_errno("write " + quote(path));
}

}  // namespace

void add_topo_command(Command& parent) {
  struct State {
    MachineArguments machine;
    std::optional<std::string> svg;
    bool json = false;
  };
  auto state = std::make_shared<State>();
  Command& command =
      parent.add_command("topo", "Explain a machine's GPUs, NVLinks, NICs and NUMA nodes");
  command.details =
      "Shows the NVLink domains, the bandwidth that each way between GPUs should give, each GPU's "
      "nearest NICs and CPUs, and which GPUDirect paths are open. With no FILE it reads this "
      "machine.";
  command.examples = {"farspan topo", "nvidia-smi topo -m | farspan topo - --gpu-type \"H200 NVL\"",
                      "farspan topo matrix.txt gpus.txt --svg machine.svg"};
  state->machine.declare(command, "FILE",
                         "Output of nvidia-smi topo -m, -L, nvlink -s or topo -p2p r, NCCL's "
                         "topology XML, or hwloc's XML; - is standard input");
  command.add({.name = "--svg",
               .placeholder = "FILE",
               .help = "Draw the machine into this file too; - prints only the picture",
               .assign = [&svg = state->svg](std::string_view path) { svg = path; }});
  command.add_json(state->json);
  command.run = [state] {
    const Machine machine = state->machine.machine();
    if (state->svg && state->svg != "-") save_picture(*state->svg, to_svg(machine));
    print(state->svg == "-" ? to_svg(machine)
          : state->json     ? to_json(machine)
                            : describe_machine(machine));
    return kFine;
  };
}

}  // namespace farspan::cli
