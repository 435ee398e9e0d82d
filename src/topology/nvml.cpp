#include "topology/nvml.hpp"

#include <dlfcn.h>

#include "base/fail.hpp"
#include "topology/graph.hpp"
#include "topology/readers.hpp"

namespace farspan::nvml {
namespace {

constexpr unsigned kMostLinks = 36;
constexpr Result kNoFunction = 13;
constexpr int kStatusUnknown = 6;

/// A function that an older driver lacks fails, as one that the GPU does not support would.
template <class Signature>
struct Function;

template <class... Args>
struct Function<Result(Args...)> {
  Result operator()(Args... args) const {
    return address == nullptr ? kNoFunction
                              : reinterpret_cast<Result (*)(Args...)>(address)(args...);
  }
  void* address = nullptr;
};

class Session {
 public:
  Session() {
    // Never closed: it may leave threads behind.
    void* library = dlopen("libnvidia-ml.so.1", RTLD_NOW | RTLD_LOCAL);
    if (library == nullptr)
      fail(ErrorCode::device, "there is no NVIDIA driver (libnvidia-ml.so.1)");
#define FARSPAN_NVML_BIND(ours, symbol, parameters) ours.address = dlsym(library, #symbol);
    FARSPAN_NVML_FUNCTIONS(FARSPAN_NVML_BIND)
#undef FARSPAN_NVML_BIND
    if (const Result result = init(); result != 0) {
      fail(ErrorCode::device, "NVML does not start (error {}); `nvidia-smi` says why", result);
    }
  }
  Session(const Session&) = delete;
  Session& operator=(const Session&) = delete;
  ~Session() { shutdown(); }

// NOLINTNEXTLINE(bugprone-macro-parentheses)
#define FARSPAN_NVML_MEMBER(ours, symbol, parameters) Function<Result parameters> ours;
  FARSPAN_NVML_FUNCTIONS(FARSPAN_NVML_MEMBER)
#undef FARSPAN_NVML_MEMBER
};

/// What a query gives, or zeros.
template <class Value, class Query, class... Args>
Value ask(const Query& query, Args... args) {
  Value value{};
  return query(args..., &value) == 0 ? value : Value{};
}

template <class Query>
std::string ask_text(const Query& query, Device device) {
  std::array<char, 128> text{};
  return query(device, text.data(), text.size() - 1) == 0 ? text.data() : "";
}

std::string bus_id(const PciInfo& pci) {
  return pci.bus_id[0] == 0
             ? ""
             : fmt::format("{:04x}:{:02x}:{:02x}.0", pci.domain, pci.bus, pci.device);
}

Gpu read_gpu(const Session& nvml, unsigned index, Device device) {
  Gpu gpu{index, ask_text(nvml.name, device), ask_text(nvml.uuid, device)};
  int major = 0;
  int minor = 0;
  if (nvml.capability(device, &major, &minor) == 0) gpu.sm = 10 * major + minor;
  gpu.memory_bytes = ask<MemoryInfo>(nvml.memory, device).total;
  gpu.pci.bus_id = bus_id(ask<PciInfo>(nvml.pci, device));
  // An idle GPU lowers its generation, so this takes the most that GPU and slot allow.
  gpu.pci.link = topology::make_pcie_link(ask<unsigned>(nvml.generation, device),
                                          ask<unsigned>(nvml.width, device));
  for (unsigned slot = 0, slots = ask<unsigned>(nvml.mig_count, device); slot < slots; ++slot) {
    Device part = ask<Device>(nvml.mig_handle, device, slot);
    if (part == nullptr) continue;
    const std::string name = ask_text(nvml.name, part);
    const std::string profile(topology::after(name, "MIG ").value_or(""));
    MigInstance instance = topology::parse_mig_profile(profile).value_or(
        MigInstance{profile, "", ask<MemoryInfo>(nvml.memory, part).total});
    instance.uuid = ask_text(nvml.uuid, part);
    gpu.mig.push_back(std::move(instance));
  }
  return gpu;
}

void read_links(const Session& nvml, Device device, Gpu& gpu, const std::vector<Gpu>& gpus) {
  unsigned active = 0;
  for (unsigned link = 0; link < kMostLinks; ++link) {
    int is_active = 0;
    if (nvml.link_state(device, link, &is_active) != 0) continue;
    ++(is_active != 0 ? active : gpu.inactive_nvlinks);
    if (is_active == 0) continue;
    const std::string end = bus_id(ask<PciInfo>(nvml.link_end, device, link));
    const auto peer = std::find_if(gpus.begin(), gpus.end(), [&](const Gpu& other) {
      return &other != &gpu && !end.empty() && other.pci.bus_id == end;
    });
    Remote kind = Remote::unknown;
    nvml.link_kind(device, link, &kind);
    if (peer != gpus.end()) {
      ++gpu.peers[peer->index].nvlinks;
    } else if (kind == Remote::cpu) {
      ++gpu.cpu_nvlinks;
    } else if (kind != Remote::gpu) {
      ++gpu.switch_nvlinks;  // As NCCL takes an end that it cannot see.
    }
  }
  gpu.nvlinks = active;
}

std::optional<bool> read_access(const Session& nvml, Device from, Device to) {
  for (const Ability ability : {Ability::read, Ability::write}) {
    int status = 0;
    if (nvml.p2p(from, to, ability, &status) != 0 || status >= kStatusUnknown) return std::nullopt;
    if (status != 0) return false;
  }
  return true;
}

}  // namespace

Machine read_gpus() {
  const Session nvml;
  Machine machine{.sources = {"NVML"}};
  std::vector<Device> devices;
  for (unsigned index = 0, count = ask<unsigned>(nvml.count); index < count; ++index) {
    Device device = nullptr;
    if (const Result result = nvml.handle(index, &device); result != 0) {
      machine.notes.push_back(fmt::format(
          "GPU {} does not answer (NVML error {}); look for Xid in `dmesg`.", index, result));
      continue;
    }
    devices.push_back(device);
    machine.gpus.push_back(read_gpu(nvml, index, device));
  }
  for (std::size_t i = 0; i < devices.size(); ++i) {
    read_links(nvml, devices[i], machine.gpus[i], machine.gpus);
    for (std::size_t j = 0; j < devices.size(); ++j) {
      if (i != j)
        machine.gpus[i].peers[machine.gpus[j].index].p2p =
            read_access(nvml, devices[i], devices[j]);
    }
  }
  return machine;
}

MemoryInfo read_bar1(const std::string& gpu_bus_id) {
  const Session nvml;
  for (unsigned index = 0, count = ask<unsigned>(nvml.count); index < count; ++index) {
    Device device = ask<Device>(nvml.handle, index);
    if (device != nullptr && bus_id(ask<PciInfo>(nvml.pci, device)) == gpu_bus_id)
      return ask<MemoryInfo>(nvml.bar1, device);
  }
  return {};
}

}  // namespace farspan::nvml
