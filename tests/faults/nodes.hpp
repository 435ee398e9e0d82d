#pragma once

#include <memory>
#include <string>
#include <vector>

#include "faults/child.hpp"
#include "faults/network.hpp"
#include "faults/slabs.hpp"

namespace farspan::faults {

/// Numbers of nodes.
using NodeList = std::vector<unsigned>;

/// The `farspan serve` processes, each with a host and an address that it keeps through restarts.
class Nodes {
 public:
  /// Starts them all. `server` is the program. Without etcd, one more node hosts the catalog.
  Nodes(Board& board, std::string server, std::string etcd_urls, std::filesystem::path logs);

  static std::string catalog_address() { return std::string(kEtcdHost) + ":7411"; }
  static NodeList all() { return between(0, kNodes); }
  /// Those that may lose their memory.
  static NodeList mortal() { return between(kSteadyNodes, kNodes); }
  /// Those that can lose packets.
  static NodeList far() { return between(0, kNodes - kNearNodes); }

  /// Returns once the node serves.
  void start(unsigned node);
  void check();

  [[nodiscard]] Child& process(unsigned node) const { return *processes_.at(node); }
  [[nodiscard]] const Host& host(unsigned node) const { return hosts_.at(node); }
  [[nodiscard]] std::string address(unsigned node) const { return host(node).ip() + ":7411"; }
  /// None if it does not run.
  [[nodiscard]] std::vector<SlabFile> slabs(unsigned node) const;
  /// Names all nodes, beginning with this one, so that clients depend on different ones.
  [[nodiscard]] std::string url(unsigned first) const;

 private:
  static NodeList between(unsigned first, unsigned end);

  Board& board_;
  const std::string server_, etcd_urls_;
  const std::filesystem::path logs_;
  std::vector<Host> hosts_;
  std::unique_ptr<Child> catalog_;
  std::array<std::unique_ptr<Child>, kNodes> processes_;
};

}  // namespace farspan::faults
