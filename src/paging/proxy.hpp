#pragma once

#include <list>
#include <thread>

#include "client/region.hpp"
#include "farspan/array.hpp"
#include "farspan/kernel/lines.hpp"

namespace farspan::paging {

/// The host's end of a device array's ring: a thread that turns requests into transfers between the
/// region and the docks. It makes no call to the driver, so nothing that waits for a kernel can
/// keep it from answering that kernel. Thread-safe.
class Proxy {
 public:
  /// The pointers to host memory in `lines` are the host's own. It and the region outlive this.
  Proxy(client::Region& region, const kernel::Lines& lines);
  Proxy(const Proxy&) = delete;
  Proxy& operator=(const Proxy&) = delete;
  ~Proxy() { stop(); }

  /// Cancels its reads and waits for its writes. One thread at a time.
  void stop() noexcept;
  /// What the latest request that failed did so with.
  [[nodiscard]] std::optional<Error> failure() const;
  /// Those that it knows.
  [[nodiscard]] ArrayStats stats() const;

 private:
  struct Asked {
    kernel::Word ticket = 0;
    kernel::Request request{};
  };
  struct Batch {
    bool writes = false;
    std::vector<Asked> lines{};
    std::shared_ptr<client::Operation> transfer{};
  };

  void run() noexcept;
  /// These return whether there was anything to do.
  bool take_requests();
  bool reap();
  void start(Batch& batch);
  void answer(const Batch& batch, const std::optional<Error>& failure);

  client::Region& region_;
  const kernel::Lines lines_;
  kernel::Word next_ticket_ = 0;
  std::list<Batch> flying_;
  std::uint64_t flying_lines_ = 0;

  mutable std::mutex mutex_;  // Guards the next two.
  std::optional<Error> failure_;
  ArrayStats stats_;

  std::atomic<bool> is_stopping_{false};
  std::thread thread_;
};

}  // namespace farspan::paging
