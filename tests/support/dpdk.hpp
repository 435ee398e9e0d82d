#pragma once

#include <string>

namespace farspan::test {

/// Whether the test runs by tests/dpdk/with-dpdk. The suites for every transport then run over
/// DPDK instead, and each test needs a process of its own.
bool is_on_dpdk();

/// One port of that script's switch. The test's own process has the first.
struct DpdkSlot {
  std::string port;
  std::string address;

  /// For a forked child.
  void make_own() const;
};

/// One that neither this process nor its children have taken.
DpdkSlot take_dpdk_slot();

}  // namespace farspan::test
