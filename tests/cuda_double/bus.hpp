#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>

namespace farspan::cuda_double {

/// Device memory that a NIC holds.
struct Window {
  int error = 0;  ///< An errno value. The rest is valid if it is 0.
  std::uint64_t id = 0;
  void* bytes = nullptr;  ///< Where the host can touch it.
};

/// What the double of the NIC (nic.cpp) asks of the double of the driver, as one kernel module
/// would of the other. Thread-safe. The symbol cuda_double_bus returns it.
class Bus {
 public:
  /// Nothing if `fd` is not a dma-buf of the double.
  virtual std::optional<Window> open_dma_buf(int fd, std::uint64_t offset, std::size_t size) = 0;
  /// Nothing if `start` is not a device address.
  virtual std::optional<Window> open_address(const void* start, std::size_t size) = 0;
  virtual void close(std::uint64_t window) = 0;

  /// The NIC may write these bytes of the window from now on. Returns a ticket, never 0.
  virtual std::uint64_t start_write(std::uint64_t window, std::uint64_t offset,
                                    std::size_t size) = 0;
  /// The CPU has learnt that the write is over.
  virtual void finish_write(std::uint64_t ticket) = 0;

 protected:
  ~Bus() = default;
};

}  // namespace farspan::cuda_double
