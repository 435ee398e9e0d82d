#pragma once

/// Controls the double of the NIC, for programs that link it. Thread-safe.
namespace farspan::cuda_double {

/// Devices that are opened from now on claim to be Intel's. As with that driver and Broadcom's, a
/// failure carries the id of the oldest work since the last signalled one, not its own.
__attribute__((visibility("default"))) void set_intel_nic(bool is_intel);

/// The `nth` RDMA READ from now that has any bytes goes out with a wrong key. 0 is for none.
__attribute__((visibility("default"))) void spoil_read(unsigned nth);

/// Undoes both at the end of its scope, so that a test that fails takes no later one with it.
struct NicRestorer {
  NicRestorer() = default;
  NicRestorer(const NicRestorer&) = delete;
  NicRestorer& operator=(const NicRestorer&) = delete;
  ~NicRestorer() {
    set_intel_nic(false);
    spoil_read(0);
  }
};

}  // namespace farspan::cuda_double
