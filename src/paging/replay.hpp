#pragma once

#include <array>

#include "paging/forecast.hpp"

namespace farspan::paging {

/// Keeps a log of accesses, notices when the program goes through a part of it again, and forecasts
/// what came next that time. One thread at a time.
class Replay {
 public:
  /// What it takes for each access of its history.
  static constexpr std::size_t kEntryBytes = 8;

  explicit Replay(const Reach& reach);

  /// Returns whether these pages are where an order, borne out `proof` times, expected them. It
  /// then adds what follows.
  bool observe(std::span<const Page> pages, Found found, std::uint32_t proof, Forecast& out);

 private:
  /// A place in the log that the program may be at. Positions count from the log's beginning.
  struct Cursor {
    std::uint64_t next = 0;
    std::uint64_t frontier = 0;
    std::uint32_t credit = 0;
    /// Accesses since it was last right. 0 for an unused one too, whose `next` is 0.
    std::uint32_t misses = 0;
  };

  [[nodiscard]] std::uint32_t at(std::uint64_t position) const {
    return log_[position % log_.size()];
  }
  [[nodiscard]] bool is_repeat(std::uint32_t page) const;
  bool follow(Cursor& cursor, std::uint32_t page, bool may_skip, std::uint32_t proof) const;
  void try_cursor(std::uint32_t page, std::uint32_t seen_at);
  void forecast(Cursor& cursor, Forecast& out) const;

  const Reach reach_;
  /// The low bits of the pages, which is all of them in a region of up to 16 TiB.
  std::vector<std::uint32_t> log_;
  /// By the hash of two pages in a row: the low bits of where they last were.
  std::vector<std::uint32_t> pairs_;
  std::uint64_t end_;
  std::array<Cursor, 4> cursors_{};
};

}  // namespace farspan::paging
