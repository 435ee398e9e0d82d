#pragma once

#include <array>
#include <bit>
#include <optional>

#include "base/pages.hpp"
#include "farspan/buffer.hpp"
#include "farspan/error.hpp"
#include "transport/rdma/fabric.hpp"

namespace farspan::transport::rdma {

/// Memory that some NICs may fill, and that their peers may read if they have its key. Nobody
/// elsewhere can write to it. Destroying it revokes the keys at once. Thread-safe.
class Registered {
 public:
  struct Options {
    NicSet nics = kAllNics;
    bool is_on_gpu = false;
    /// Unless -1, a dma-buf that covers exactly the memory.
    int dma_buf = -1;
  };

  /// Throws, and names the limit on locked memory where that may be the cause.
  Registered(const Domain& domain, Buffer memory, const Options& options);
  Registered(const Domain& domain, Buffer memory) : Registered(domain, memory, Options()) {}

  [[nodiscard]] NicSet nics() const { return nics_; }
  [[nodiscard]] bool is_on_gpu() const { return is_on_gpu_; }
  [[nodiscard]] std::uint32_t local_key(const Nic& nic) const { return region(nic).lkey; }
  [[nodiscard]] std::uint32_t remote_key(const Nic& nic) const { return region(nic).rkey; }
  /// Only if it is registered with all NICs.
  [[nodiscard]] protocol::RdmaRange describe() const;

  /// Whether the NICs' pages are no longer the ones at its addresses, because its owner freed it.
  [[nodiscard]] bool is_stale() const { return doubts_.load(std::memory_order_relaxed) >= kProof; }
  void mark_stale() const { doubts_ = kProof; }
  /// Bytes that a NIC delivered were not there. A race can look so, but not many times in a row.
  void doubt() const { ++doubts_; }
  void vouch() const {
    const unsigned doubts = doubts_.load(std::memory_order_relaxed);
    if (doubts != 0 && doubts < kProof) doubts_ = 0;
  }

 private:
  static constexpr unsigned kProof = 4;

  [[nodiscard]] const ibv_mr& region(const Nic& nic) const { return *regions_[nic.adapter->index]; }

  const Fabric& fabric_;
  const Buffer memory_;
  NicSet nics_ = 0;
  const bool is_on_gpu_;
  std::vector<Owned<ibv_mr, &Verbs::dereg_mr>> regions_;  // By adapter.
  mutable std::atomic<unsigned> doubts_{0};
};

/// Host memory of our own, registered for as long as it exists.
class Pinned {
 public:
  Pinned(const Domain& domain, std::size_t size, NicSet nics = kAllNics);

  [[nodiscard]] std::byte* data() const { return mapping_.data(); }
  [[nodiscard]] const Registered& keys() const { return keys_; }

 private:
  Pages mapping_;
  Registered keys_;
};

/// Staging for one thread: for messages, and for buffers that are not registered. It grows as it
/// is needed, and each part is registered once.
class Bounce {
 public:
  static constexpr std::size_t kChunkBytes = 2_MiB;

  /// Holds at most one piece, which it gives back when it is destroyed.
  class Loan {
   public:
    Loan() = default;
    Loan(const Loan&) = delete;
    Loan& operator=(const Loan&) = delete;
    ~Loan() { give_back(); }

    /// From 1 byte to 1 MiB. Throws if more cannot be registered.
    std::byte* take(Bounce& bounce, std::size_t bytes);
    void give_back();

    [[nodiscard]] std::byte* data() const { return data_; }
    [[nodiscard]] const Registered& keys() const { return *keys_; }

   private:
    Bounce* bounce_ = nullptr;
    std::byte* data_ = nullptr;
    const Registered* keys_ = nullptr;
    std::size_t rank_ = 0;
  };

  explicit Bounce(const Domain& domain) : domain_(domain) {}

  [[nodiscard]] std::size_t lent_bytes() const { return lent_; }

 private:
  struct Piece {
    std::byte* data;
    const Registered* keys;
  };

  void split_off(std::size_t rank);

  const Domain& domain_;
  std::deque<Pinned> chunks_;
  std::size_t lent_ = 0;
  /// By the logarithm of their size. What came back last goes out first, as it may be cached.
  std::array<std::vector<Piece>, std::bit_width(kChunkBytes)> spares_;
};

/// What a node has granted a client. Thread-safe.
struct Grant : protocol::RdmaGrant {
  explicit Grant(protocol::RdmaGrant granted) : protocol::RdmaGrant(std::move(granted)) {}
  explicit Grant(const Error& cause) : refusal(cause) {}

  /// If set, nothing was granted, and reads fail with this.
  const std::optional<Error> refusal;
  mutable std::atomic<bool> is_revoked{false};
};

}  // namespace farspan::transport::rdma
