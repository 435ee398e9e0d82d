#pragma once

#include "farspan/error.hpp"
#include "farspan/status.hpp"
#include "transport/rdma/fabric.hpp"

namespace farspan::transport::rdma {

/// Where the links to one node tell how their rails fare. It logs each change once. Thread-safe.
class Board {
 public:
  /// One link's figures for one rail. Only that link writes them.
  struct alignas(64) Meter {
    std::atomic<std::uint64_t> bytes{0};
    std::atomic<std::uint64_t> bytes_staged{0};
    std::atomic<double> gb_per_s{0};

    void add(std::size_t moved, bool was_staged) {
      constexpr auto kOrder = std::memory_order_relaxed;
      bytes.store(bytes.load(kOrder) + moved, kOrder);
      if (was_staged) bytes_staged.store(bytes_staged.load(kOrder) + moved, kOrder);
    }
  };

  Board(const Fabric& fabric, std::string node, std::size_t links);

  [[nodiscard]] Meter& meter(std::size_t link, std::size_t nic) {
    return meters_[link * rails_.size() + nic];
  }
  void note_pairing(std::size_t nic, const std::string& remote_nic, double link_gb_per_s);
  void note_up(std::size_t nic);
  void note_down(std::size_t nic, const Error& cause);
  /// All have ended with the connection to the node, which is no fault of theirs.
  void note_lost();
  /// No rail works. `falls_back` if TCP is used meanwhile.
  void note_outage(const Error& cause, bool falls_back);

  /// Those that have a partner on the node.
  [[nodiscard]] std::vector<RailInfo> rails() const;
  [[nodiscard]] bool has_outage() const { return has_outage_.load(std::memory_order_relaxed); }
  /// The cause of the latest one.
  [[nodiscard]] std::string outage() const;

  /// As RdmaOffer::paces.
  [[nodiscard]] bool is_paced() const { return is_paced_.load(std::memory_order_relaxed); }
  void note_paced(bool is) { is_paced_ = is; }

 private:
  const std::string node_;
  std::vector<Meter> meters_;
  std::atomic<bool> has_outage_{false};
  std::atomic<bool> is_paced_{false};
  mutable std::mutex mutex_;  // Guards the rest.
  std::vector<RailInfo> rails_;
  std::string outage_;
  bool has_been_up_ = false;
  bool has_told_outage_ = false;
};

}  // namespace farspan::transport::rdma
