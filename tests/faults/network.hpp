#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "base/descriptor.hpp"

namespace farspan::faults {

/// The bridge's addresses, in the test's own namespace.
inline constexpr const char* kClientHost = "10.0.0.1";
inline constexpr const char* kEtcdHost = "10.0.0.2";

/// Whether it runs under tests/guest/with-rdma, and so over RDMA. The guest then takes the place of
/// the namespaces, and being slow, it has the built-in catalog.
bool is_over_rdma();

/// Replaces this process by `command`, in new network and mount namespaces, and in a new user
/// namespace if it lacks the right to make those. Where neither works, it returns why.
[[nodiscard]] std::string execute_in_namespaces(const std::vector<std::string>& command);

/// Makes the bridge, and a /dev/shm that ends with the test. Throws unless the network namespace is
/// a new one.
void furnish_namespaces();

/// Drops that share of the packets that clients send on rail 0 or 1.
void drop_on_rail(unsigned rail, unsigned percent);
/// Ends that, and returns how many were dropped.
[[nodiscard]] std::uint64_t mend_rail(unsigned rail);

/// Whom a node cannot talk to. `outward`: it hears everyone, and nobody hears it.
enum class Cut { everyone, clients, catalog, nodes, outward };

/// A network namespace with a cable to the bridge.
class Host {
 public:
  /// While it lasts, this thread and the processes that it starts are on the host.
  class Visit {
   public:
    explicit Visit(const Descriptor& space);
    Visit(const Visit&) = delete;
    Visit& operator=(const Visit&) = delete;
    ~Visit();

   private:
    Descriptor home_;
  };

  /// A near host is only an address in the test's own namespace, and cannot drop packets.
  Host(unsigned number, bool is_near);

  [[nodiscard]] const std::string& ip() const { return ip_; }
  [[nodiscard]] Visit visit() const { return Visit(space_); }

  /// Drops that share of the packets, silently.
  void drop(Cut cut, unsigned percent) const;
  /// Ends that, and returns how many were dropped.
  [[nodiscard]] std::uint64_t mend() const;

 private:
  std::string ip_;
  Descriptor space_;
};

}  // namespace farspan::faults
