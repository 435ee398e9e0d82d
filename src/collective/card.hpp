#pragma once

#include "base/settings.hpp"
#include "protocol/groups.hpp"
#include "transport/rdma/fabric.hpp"

namespace farspan::collective {

/// A rank's RDMA ports, or why it uses none.
struct Ports {
  /// Throws `unsupported` if the transport is rdma and there are none.
  explicit Ports(const GroupSettings& settings);

  std::unique_ptr<transport::rdma::Fabric> fabric;
  std::string obstacle;
};

/// All but where it listens. The calling thread's CPUs tell its NUMA node.
protocol::RankCard make_card(const GroupSettings& settings, const Ports& ports);

/// "rank 3 (process 312 on gpu-7)".
std::string name_rank(unsigned rank, const std::string& process);

}  // namespace farspan::collective
