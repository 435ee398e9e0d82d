#pragma once

// What the kernel says beyond hwloc. Paths are below $HWLOC_FSROOT if that is set, as hwloc's are.

#include <string>
#include <vector>

namespace farspan::topology {

std::string system_path(const std::string& path);
/// Whether the files may be another machine's, of which this kernel knows nothing.
bool has_other_system_root();

/// The first 64 KiB of a file. Empty if it cannot be read.
std::string read_system_bytes(const std::string& path);
/// The same, trimmed.
std::string read_system_file(const std::string& path);
/// The names in a folder, sorted.
std::vector<std::string> list_system_folder(const std::string& path);
bool system_has(const std::string& path);

inline std::string pci_path(const std::string& bus_id) { return "/sys/bus/pci/devices/" + bus_id; }

}  // namespace farspan::topology
