#pragma once

#include "transport/dpdk/nic.hpp"

namespace farspan::transport::dpdk::plugin {

/// Sets up and starts a port that DPDK has found.
std::unique_ptr<Nic> open_port(const NicOptions& options);

}  // namespace farspan::transport::dpdk::plugin
