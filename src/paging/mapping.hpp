#pragma once

#include <thread>

#include "client/region.hpp"
#include "farspan/mapping.hpp"

namespace farspan::paging {

class FaultServer;

/// The state behind a public Mapping, and the thread that serves its faults. Thread-safe.
class Mapping final : client::Lodger {
 public:
  /// With `anonymous_bytes`, the region is an empty scratch region of its own.
  Mapping(std::shared_ptr<client::Region> region, const MapOptions& options,
          std::optional<std::uint64_t> anonymous_bytes);
  Mapping(const Mapping&) = delete;
  Mapping& operator=(const Mapping&) = delete;
  ~Mapping();

  [[nodiscard]] bool is_inherited() const { return !birthplace_.is_here(); }
  [[nodiscard]] std::byte* data() const { return data_; }
  [[nodiscard]] std::uint64_t size() const { return size_; }
  [[nodiscard]] bool serves_system_calls() const { return serves_system_calls_; }

  void hint(Hint hint, Range range);
  void discard(Range range);
  void flush(Deadline deadline);
  void close();
  [[nodiscard]] MapStats stats() const;

 private:
  void start_write_backs(Deadline deadline) override;
  void make_way(std::span<const client::Item> items) override;
  void drop_clean() override;
  /// With the lock.
  [[nodiscard]] FaultServer& server(Range range = {}) const;
  void stop() noexcept;

  const Birthplace birthplace_;
  const bool is_anonymous_;
  const std::uint64_t size_;
  std::atomic<std::byte*> data_{nullptr};
  bool serves_system_calls_ = false;

  std::mutex closing_mutex_;
  mutable std::mutex mutex_;  // Guards the rest.
  MapStats stats_;
  std::shared_ptr<client::Region> region_;
  std::unique_ptr<FaultServer> server_;
  std::thread thread_;
};

}  // namespace farspan::paging
