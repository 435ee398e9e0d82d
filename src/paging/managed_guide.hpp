#pragma once

#include <map>
#include <memory>
#include <optional>
#include <set>
#include <vector>

#include "device/cuda_managed.hpp"
#include "farspan/managed.hpp"
#include "paging/prefetcher.hpp"

namespace farspan::paging {

/// The state behind farspan::ManagedGuide, which has the contracts. Its records say where each page
/// will be once the queued moves have run. Those run in one order, with every departure ahead of
/// the arrival that it makes room for, so the budget holds on the device at all times.
class ManagedGuide {
 public:
  ManagedGuide(ConstBuffer buffer, const ManagedOptions& options);

  void use(std::span<const Range> ranges, Queue queue);
  void hint(Hint hint, Range range);
  [[nodiscard]] ManagedStats stats() const { return stats_; }

 private:
  using Pages = std::vector<Page>;

  /// The work of one call of `use`.
  struct Use {
    Queue queue = nullptr;
    std::shared_ptr<device::Event> end{};  ///< Null while it lasts.
  };
  /// Moves that were queued together.
  struct Move {
    std::uint64_t number = 0;
    std::unique_ptr<device::Event> end{};
  };
  struct Record {
    bool is_resident = false;
    bool is_read_mostly = false;
    bool is_duplicated = false;
    /// Its key in `unused_`, or 0.
    std::uint64_t unused_as = 0;
    /// Each is null if it has not happened yet.
    std::shared_ptr<Move> arrival, departure;
    /// The latest in each queue, while it is resident.
    std::vector<std::shared_ptr<Use>> uses;
  };

  [[nodiscard]] Pages pages_of(Range range) const;
  [[nodiscard]] ConstBuffer bytes_of(Page first, Page last) const;
  [[nodiscard]] bool is_in_use(Page page) const;
  template <class Visit>
  void for_each_run(Pages pages, Visit visit) const;

  void end_use(std::optional<Use> fresh);
  void claim(const Pages& pages);
  [[nodiscard]] Pages victims(std::uint64_t count, std::uint64_t spared_from,
                              const std::set<Page>& spared);
  void fetch_ahead(std::span<const Page> pages, std::uint64_t spared_from);
  void bring(const Pages& pages);
  void send_back(const Pages& pages);
  std::shared_ptr<Move> move(const Pages& pages, device::Direction direction);
  void duplicate(const Pages& pages);

  const ConstBuffer buffer_;
  const ManagedOptions options_;
  device::Migrator migrator_;
  /// Pages are aligned in the address space, as the driver's are. This much of the first lies
  /// before the buffer.
  const std::uint64_t lead_;
  std::vector<Record> records_;  // By page, which is also its slot in `eviction_`.
  const std::uint64_t capacity_;
  const Reach reach_;
  Prefetcher prefetcher_;
  /// Holds the resident pages that have been used. The others are in `unused_`, oldest first.
  Eviction eviction_;
  std::map<std::uint64_t, Page> unused_;
  std::uint64_t resident_ = 0;
  std::uint64_t moves_ = 0;
  std::shared_ptr<Use> current_;
  ManagedStats stats_;
};

}  // namespace farspan::paging
