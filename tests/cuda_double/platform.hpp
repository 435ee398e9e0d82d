#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "cuda_double/call.hpp"

/// What the modelled machine offers, and what it has seen; see Control. Everything needs the lock.
namespace farspan::cuda_double {

struct Platform {
  /// As the environment says.
  Platform();

  /// By device and attribute, those that differ from the model's.
  std::map<std::pair<int, DeviceAttribute>, int> attributes;
  /// By pair of devices, the lower first. Those that are not listed have it.
  std::map<std::pair<int, int>, bool> peer_access;
  bool peermem;
  bool nic_takes_dma_buf;
  std::uint64_t bar1_bytes;
  std::int64_t sums_before_corruption;  ///< Negative for never.
  bool frees_registered = false;
  bool reuses_addresses = false;
  bool holds_copies = false;
  bool has_direct_storage = true;

  std::uint64_t bytes_to_device = 0;
  std::uint64_t bytes_to_host = 0;
  std::uint64_t managed_faults = 0;
  std::uint64_t most_managed_bytes = 0;
  std::vector<std::string> events;
};

inline Platform& platform() { return global<Platform>(); }

bool can_access_peer(int device, int peer);

/// Negative if the driver does not know it.
int attribute_of(int device, DeviceAttribute attribute);
inline bool offers(int device, DeviceAttribute attribute) {
  return attribute_of(device, attribute) > 0;
}

}  // namespace farspan::cuda_double
