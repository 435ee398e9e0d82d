#pragma once

#include <sys/types.h>

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "farspan/units.hpp"
#include "support/dpdk.hpp"

namespace farspan::test {

/// A program that lies beside the running test, such as "farspan".
std::string sibling_program(const std::string& name);

/// The RDMA devices for nodes, from NODE_RDMA_DEVICES; see tests/guest/with-rdma. While it is set,
/// the suites for every transport run over RDMA instead.
std::optional<std::string> node_rdma_devices();

/// A child process, killed when this object or the test process ends.
class Process {
 public:
  explicit Process(const std::vector<std::string>& command);
  Process(const Process&) = delete;
  Process& operator=(const Process&) = delete;
  ~Process();

  [[nodiscard]] pid_t pid() const { return pid_; }
  /// Its next line of standard output. Throws if none comes.
  std::string read_line();
  /// Each of these returns once it has taken effect.
  void kill();
  void freeze() const;
  void resume() const;
  /// Sends `signal` unless it is 0, and returns the exit status, or 128 plus the fatal signal.
  int wait(int signal = 0);

 private:
  pid_t pid_ = -1;
  int output_ = -1;
};

/// Real `farspan serve` processes on loopback. The first hosts the catalog, unless given --etcd. At
/// the end each one that is left must stop cleanly, so a sanitizer's finding in a node fails the
/// test.
class Cluster {
 public:
  /// `flags` go to every node.
  explicit Cluster(int nodes, std::uint64_t memory_each = 64_MiB,
                   std::vector<std::string> flags = {});
  ~Cluster();

  /// Starts one more node, with flags of its own, and returns its index.
  std::size_t add_node(std::uint64_t memory, const std::string& listen = "127.0.0.1:0",
                       const std::vector<std::string>& flags = {});
  /// Kills the node if it runs, and starts it again as before, at the same address.
  void restart(std::size_t index, const std::vector<std::string>& flags = {});
  [[nodiscard]] std::size_t index_of(const std::string& address) const;
  [[nodiscard]] Process& node(std::size_t index) const { return *nodes_.at(index); }
  /// HOST:PORT.
  [[nodiscard]] const std::string& address(std::size_t index) const { return addresses_.at(index); }
  [[nodiscard]] std::string url(std::size_t index = 0) const {
    return "farspan://" + address(index);
  }

 private:
  std::vector<std::string> flags_;
  std::vector<std::unique_ptr<Process>> nodes_;
  std::vector<std::vector<std::string>> commands_;
  std::vector<std::string> addresses_;
};

/// Bytes that depend only on the seed.
std::vector<std::byte> random_bytes(std::size_t size, std::uint64_t seed);

/// Whether `condition` came true within `limit`.
bool eventually(const std::function<bool()>& condition, Duration limit = std::chrono::seconds(20));

}  // namespace farspan::test
