#include "topology/rails.hpp"

#include <fmt/core.h>

#include "base/text.hpp"
#include "topology/cost.hpp"
#include "topology/nvml.hpp"
#include "topology/words.hpp"

namespace farspan::topology {
namespace {

/// Staging costs a copy, host memory and latency, so it must gain more than the model may be off.
constexpr double kStagingMargin = 1.25;

/// As the graph has it. CUDA writes capitals, and NVML a domain of eight digits.
std::string kernel_bus_id(const std::string& bus_id) {
  std::string id = lowercase(bus_id);
  return id.find(':') == 8 && id.starts_with("0000") ? id.substr(4) : id;
}

/// As the graph knows it, with the caller's speed.
Nic rail_in_graph(const Machine& machine, const RailNic& rail) {
  const Nic* known = find_nic(machine, rail.name);
  Nic nic = known != nullptr ? *known : Nic{.name = rail.name};
  if (rail.gbit_per_s > 0) nic.gbit_per_s = rail.gbit_per_s;
  return nic;
}

std::string explain_rails(const RailChoice& choice, bool crosses_sockets) {
  if (choice.distance == Distance::unknown)
    return "the machine graph does not say how far the NICs are from the GPU";
  const std::string subject =
      fmt::format("{} {}", printable(join(choice.nics)), choice.nics.size() == 1 ? "is" : "are");
  const std::string_view distance = to_string(choice.distance);
  if (choice.distance <= Distance::pxb)
    return fmt::format("{} under the GPU's PCIe switches ({})", subject, distance);
  if (!crosses_sockets) return fmt::format("{} on the GPU's socket ({})", subject, distance);
  const std::string place = fmt::format("{} on another socket than the GPU (SYS)", subject);
  if (choice.prefers_staging) {
    return fmt::format("{}, so about {} GB/s are expected through host memory and {} directly",
                       place, format_rate(choice.staged_gb_per_s),
                       format_rate(choice.direct_gb_per_s));
  }
  return place + (choice.direct_gb_per_s == 0
                      ? ", at a speed that is not known"
                      : ", but host memory is not expected to be clearly faster");
}

}  // namespace

const Gpu* find_gpu(const Machine& machine, const std::string& bus_id, unsigned index) {
  const std::string id = kernel_bus_id(bus_id);
  const bool has_bus_ids = std::any_of(machine.gpus.begin(), machine.gpus.end(),
                                       [](const Gpu& gpu) { return !gpu.pci.bus_id.empty(); });
  for (const Gpu& gpu : machine.gpus) {
    if (has_bus_ids ? !id.empty() && gpu.pci.bus_id == id : gpu.index == index) return &gpu;
  }
  return nullptr;
}

RailChoice choose_rails(const Machine& machine, const std::string& bus_id, unsigned index,
                        const std::vector<RailNic>& nics) {
  if (nics.empty()) return {.reason = "there is no RDMA device"};
  RailChoice choice;
  const Gpu* gpu = find_gpu(machine, bus_id, index);
  std::vector<Nic> nearest;
  for (const RailNic& rail : nics) {
    Nic nic = rail_in_graph(machine, rail);
    const Distance distance = gpu != nullptr ? distance_to(*gpu, nic) : Distance::unknown;
    if (distance < choice.distance) nearest.clear();
    choice.distance = std::min(choice.distance, distance);
    if (distance == choice.distance) nearest.push_back(std::move(nic));
  }
  for (const Nic& nic : nearest) choice.nics.push_back(nic.name);
  if (gpu == nullptr) {
    choice.reason = "the machine graph does not show the GPU";
    return choice;
  }
  const RdmaRates rates = rdma_rates(machine, *gpu, nearest);
  choice.direct_gb_per_s = rates.direct;
  choice.staged_gb_per_s = rates.staged;
  choice.prefers_staging = rates.crosses_sockets && rates.staged > kStagingMargin * rates.direct;
  choice.reason = explain_rails(choice, rates.crosses_sockets);
  return choice;
}

std::optional<Bar1> bar1_of(const std::string& bus_id) {
  try {
    const nvml::MemoryInfo bar1 = nvml::read_bar1(kernel_bus_id(bus_id));
    if (bar1.total != 0) return Bar1{bar1.free, bar1.total};
  } catch (const std::exception&) {
    // There is no driver to ask.
  }
  return std::nullopt;
}

}  // namespace farspan::topology
