#pragma once

#include <array>

#include "farspan/machine.hpp"

/// The one wrapper around libnvidia-ml.so.1, declared here so that it builds without the toolkit.
namespace farspan::nvml {

using Device = struct OpaqueDevice*;
/// 0 is success.
using Result = int;

struct PciInfo {
  std::array<char, 16> short_bus_id;
  unsigned domain;
  unsigned bus;
  unsigned device;
  unsigned device_id;
  unsigned subsystem_id;
  std::array<char, 32> bus_id;
};

/// Of device memory, or of BAR1.
struct MemoryInfo {
  unsigned long long total;
  unsigned long long free;
  unsigned long long used;
};

enum class Remote : int { gpu = 0, cpu = 1, nvswitch = 2, unknown = 0xFF };
enum class Ability : int { read = 0, write = 1 };

// clang-format off
/// X(our name, the library's symbol, parameters). Each returns a Result.
#define FARSPAN_NVML_FUNCTIONS(X)                                                                 \
  X(init, nvmlInit_v2, ())                                                                        \
  X(shutdown, nvmlShutdown, ())                                                                   \
  X(count, nvmlDeviceGetCount_v2, (unsigned*))                                                    \
  X(handle, nvmlDeviceGetHandleByIndex_v2, (unsigned, Device*))                                   \
  X(name, nvmlDeviceGetName, (Device, char*, unsigned))                                           \
  X(uuid, nvmlDeviceGetUUID, (Device, char*, unsigned))                                           \
  X(pci, nvmlDeviceGetPciInfo_v3, (Device, PciInfo*))                                             \
  X(memory, nvmlDeviceGetMemoryInfo, (Device, MemoryInfo*))                                       \
  X(bar1, nvmlDeviceGetBAR1MemoryInfo, (Device, MemoryInfo*))                                     \
  X(capability, nvmlDeviceGetCudaComputeCapability, (Device, int* major, int* minor))             \
  X(width, nvmlDeviceGetCurrPcieLinkWidth, (Device, unsigned*))                                   \
  X(generation, nvmlDeviceGetMaxPcieLinkGeneration, (Device, unsigned*))                          \
  X(link_state, nvmlDeviceGetNvLinkState, (Device, unsigned link, int* is_active))                \
  X(link_kind, nvmlDeviceGetNvLinkRemoteDeviceType, (Device, unsigned link, Remote*))             \
  X(link_end, nvmlDeviceGetNvLinkRemotePciInfo_v2, (Device, unsigned link, PciInfo*))             \
  X(p2p, nvmlDeviceGetP2PStatus, (Device, Device, Ability, int* status))                          \
  X(mig_count, nvmlDeviceGetMaxMigDeviceCount, (Device, unsigned*))                               \
  X(mig_handle, nvmlDeviceGetMigDeviceHandleByIndex, (Device, unsigned, Device*))
// clang-format on

/// The GPUs that this process may use, with their links. Throws ErrorCode::device if NVML is
/// missing or does not start.
Machine read_gpus();

/// Zeros if no GPU has that bus id, or it does not say. Throws as `read_gpus` does.
MemoryInfo read_bar1(const std::string& gpu_bus_id);

}  // namespace farspan::nvml
