#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "device/cuda_api.hpp"

/// A strict stand-in for libcuda.so.1 and libcufile.so.0, chosen by LD_LIBRARY_PATH; docs/gpu.md
/// lists its rules. A program that breaks one is aborted with "CUDA double: <the call>: <the
/// rule>".
///
/// | Variable                | Meaning                                              |
/// |-------------------------|------------------------------------------------------|
/// | CUDA_DOUBLE_SEED        | decides how late each piece of work runs             |
/// | CUDA_DOUBLE_DEVICES     | how many there are: 1 to 8; default 2                |
/// | CUDA_DOUBLE_MEMORY      | the bytes on each device; default 4 GiB              |
/// | CUDA_DOUBLE_KERNELS     | plug-ins; see kernels.hpp                            |
/// | CUDA_DOUBLE_INIT_RESULT | the number that cuInit returns                       |
/// | CUDA_VISIBLE_DEVICES    | if it is set but empty, there is no device           |
/// | CUDA_DOUBLE_ATTRIBUTES  | set_attribute, by number: "0:124=0,1:116=0"          |
/// | CUDA_DOUBLE_PEERMEM     | set_peermem: 0, the default, or 1                    |
/// | CUDA_DOUBLE_NIC_DMA_BUF | set_nic_dma_buf: 0 or 1, the default                 |
/// | CUDA_DOUBLE_BAR1        | set_bar1_bytes; no limit by default                  |
/// | CUDA_DOUBLE_CORRUPT_SUM | corrupt_sum: 0 is the first launch                   |
/// | CUDA_DOUBLE_NVIDIA_FS   | whether that module is loaded: 0 or 1, the default   |
///
/// All devices have peer access to each other, and GPUDirect RDMA, which a NIC uses through
/// nic.cpp. In the rest cuda:1 differs from the others:
///
/// |                         | the others   | cuda:1  |
/// |-------------------------|--------------|---------|
/// | dma-buf                 | yes          | no      |
/// | RDMA to virtual memory  | yes          | no      |
/// | a NIC's writes          | need a flush | ordered |
/// | read-only pinned memory | yes          | no      |
namespace farspan::cuda_double {

/// Lets a test inject failures and look inside. Thread-safe. See test::cuda_double().
class Control {
 public:
  /// After `spare` more calls of `symbol`, such as "cuMemMap", one does nothing but return
  /// `result`.
  virtual void fail_call(const char* symbol, int spare, cuda::Result result) = 0;
  /// After `spare` more copies have run, one faults instead, which breaks its context.
  virtual void fault_copy(int spare) = 0;
  /// As after a kernel's fault: queued work is dropped, and every call returns illegal_address.
  virtual void break_context(int ordinal) = 0;

  /// A negative value makes the attribute unknown, as it is to an old driver.
  virtual void set_attribute(int ordinal, cuda::DeviceAttribute attribute, int value) = 0;
  /// Holds in both directions. Access that has already been granted stays.
  virtual void set_peer_access(int one, int other, bool possible) = 0;
  /// Without nvidia-peermem, registering a device address fails with EFAULT.
  virtual void set_peermem(bool loaded) = 0;
  /// Unless it works, registering a dma-buf fails with EOPNOTSUPP.
  virtual void set_nic_dma_buf(bool works) = 0;
  /// Registrations beyond this fail with ENOMEM. It is for each device, in units of 64 KiB.
  virtual void set_bar1_bytes(std::uint64_t bytes) = 0;
  /// After `spare` more launches of the checksum kernel, one finds its first byte inverted. The
  /// byte stays so in device memory, as after a bad transfer.
  virtual void corrupt_sum(int spare) = 0;
  /// Instead of aborting, lets a registration outlive its memory. It keeps the old bytes.
  virtual void allow_free_while_registered(bool allowed) = 0;
  /// Addresses that are freed from now on go to the next allocation of their size and kind.
  virtual void reuse_addresses(bool reused) = 0;
  /// While they are held, no copy or prefetch starts to run.
  virtual void hold_copies(bool held) = 0;
  /// Whether files lie where cuFile can read them directly.
  virtual void set_direct_storage(bool direct) = 0;

  /// Undoes all of the above, which no real driver can, so that the next test may run: the
  /// environment holds again. Also clears `events`, the bytes copied and the managed tallies.
  virtual void repair() = 0;

  /// How often `symbol` has been called.
  virtual std::uint64_t calls(const char* symbol) = 0;
  virtual std::uint64_t pinned_bytes() = 0;
  /// Device addresses that are allocated or reserved.
  virtual std::uint64_t reserved_bytes() = 0;
  /// Device memory that NICs hold.
  virtual std::uint64_t registered_bytes() = 0;
  /// The bytes of the copies from the host that have been started, and of those to it.
  virtual std::uint64_t bytes_to_device() = 0;
  virtual std::uint64_t bytes_to_host() = 0;
  /// Managed memory moves in pages of 2 MiB, which start on the host. The host's own accesses move
  /// none. Whether the page with `address` has a copy on that device, or on the host for -1.
  virtual bool is_resident(const void* address, int ordinal) = 0;
  /// The pages that kernels, fills and copies within a device found absent, and then fetched.
  virtual std::uint64_t managed_faults() = 0;
  /// The most that any one device has held at a time.
  virtual std::uint64_t most_managed_bytes() = 0;
  /// What has succeeded, in order: "export", "register dma-buf", "register peermem", "flush",
  /// "sum" (its launch), "deregister", and "free" for memory that was exported or registered.
  /// Of cuFile: "direct read", "compatible read", and "deregister file".
  virtual std::vector<std::string> events() = 0;

 protected:
  ~Control() = default;
};

}  // namespace farspan::cuda_double
