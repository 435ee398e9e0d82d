#pragma once

#include <map>

#include "client/region.hpp"
#include "paging/address_space.hpp"

namespace farspan::paging {

/// Where in its region a mapping's pages are kept, and the transfers to and from there. One thread
/// at a time.
///
/// Anonymous memory has a scratch region to itself. Each span gets a place there when it is first
/// written back, so addresses that are never used cost the pool nothing.
class Backing {
 public:
  using Transfer = std::shared_ptr<client::Operation>;

  Backing(std::shared_ptr<client::Region> region, AddressSpace& space, std::uint64_t bytes,
          bool is_anonymous);

  /// Starts filling `to` with these pages, one after another, and adds what it reads to `bytes`.
  /// Returns null if it has finished.
  [[nodiscard]] Transfer read(const Extents& extents, std::byte* to, Priority priority,
                              std::uint64_t& bytes);
  /// Starts storing them from where they are mapped. `mailbox` is told when that has ended.
  [[nodiscard]] Transfer write(const Extents& extents,
                               const std::shared_ptr<client::Mailbox>& mailbox,
                               std::uint64_t& bytes);
  /// Anonymous pages become zeros.
  void forget(Extent extent);

 private:
  void add_items(Extent extent, std::byte* data, std::vector<client::Item>& items);
  [[nodiscard]] std::uint64_t place_of(Page span);

  const std::shared_ptr<client::Region> region_;
  AddressSpace& space_;
  const std::uint64_t bytes_;
  const bool is_anonymous_;
  std::size_t turn_ = 0;
  std::map<Page, std::uint64_t> places_;  // By a span's first page.
  std::vector<std::uint64_t> spare_places_;
  std::uint64_t placed_bytes_ = 0;
};

}  // namespace farspan::paging
