#include "cuda_double/managed.hpp"

#include <algorithm>
#include <bitset>
#include <map>

#include "cuda_double/platform.hpp"

namespace farspan::cuda_double {
namespace {

constexpr std::size_t kPageBytes = std::size_t{2} << 20U;
/// The places of a page are the devices, and then the host.
constexpr int kHost = kMostDevices;
using Places = std::bitset<kHost + 1>;

struct Page {
  Places copies = Places().set(kHost);
  bool read_mostly = false;
  int preferred = kHost;
};

struct State {
  std::map<Address, Page> pages;
  std::array<std::uint64_t, kMostDevices> held{};
};

State& state() { return global<State>(); }

template <class Visit>
void for_each_page(Span span, Visit visit) {
  auto& pages = state().pages;
  for (auto at = pages.lower_bound(span.start / kPageBytes * kPageBytes);
       at != pages.end() && at->first < span.start + span.size; ++at) {
    visit(at->second);
  }
}

void place(Page& page, Places copies) {
  for (int device = 0; device < kMostDevices; ++device) {
    std::uint64_t& held = state().held.at(device);
    if (page.copies.test(device)) held -= kPageBytes;
    if (copies.test(device)) held += kPageBytes;
    platform().most_managed_bytes = std::max(platform().most_managed_bytes, held);
  }
  page.copies = copies;
}

void fetch(Page& page, int to, Use use) {
  place(page, (page.read_mostly && use == Use::read ? page.copies : Places()).set(to));
}

bool is_concurrent(int device) {
  return exists(device) && offers(device, DeviceAttribute::concurrent_managed_access);
}

Result admit_range(Span span, Location location) {
  if (span.size == 0 || !is_managed(span.start)) return Result::invalid_value;
  backing(span);
  if (location.type == kLocationHost) return Result::success;
  require(location.type == kLocationDevice, "only the host and devices are modelled as locations");
  return is_concurrent(location.id) ? Result::success : Result::invalid_device;
}

int place_of(Location location) { return location.type == kLocationHost ? kHost : location.id; }

Location location_of(int device) {
  return {device == kDeviceCpu ? kLocationHost : kLocationDevice, device};
}

Result prefetch(Span span, Location location, Stream stream) {
  if (const Result due = admit_range(span, location); due != Result::success) return due;
  if (!is_concurrent(current_device())) return Result::invalid_device;
  const auto move = [=] {
    const Lock later = lock_all();
    for_each_page(span, [&](Page& page) { fetch(page, place_of(location), Use::read); });
  };
  submit(stream, {.kind = Work::Kind::copy, .body = move, .uses = {span}});
  return Result::success;
}

/// Advice is in no stream, so it acts at once.
Result advise(Span span, Advice advice, Location location) {
  if (const Result due = admit_range(span, location); due != Result::success) return due;
  for_each_page(span, [&](Page& page) {
    switch (advice) {
      case Advice::set_read_mostly: page.read_mostly = true; return;
      case Advice::unset_read_mostly: {
        page.read_mostly = false;
        // The driver keeps any copy unless one is preferred. The host's is the least convenient.
        int kept = page.copies.test(page.preferred) ? page.preferred : kHost;
        while (!page.copies.test(kept)) --kept;
        return place(page, Places().set(kept));
      }
      case Advice::set_preferred_location: page.preferred = place_of(location); return;
      case Advice::unset_preferred_location: page.preferred = kHost; return;
    }
    abort_with(fmt::format("advice {} is not modelled", static_cast<int>(advice)));
  });
  return Result::success;
}

}  // namespace

void add_managed(Span allocation) {
  for (std::size_t at = 0; at < allocation.size; at += kPageBytes) {
    state().pages[allocation.start + at] = {};
  }
}

void remove_managed(Span allocation) {
  auto& pages = state().pages;
  for_each_page(allocation, [](Page& page) { place(page, {}); });
  pages.erase(pages.lower_bound(allocation.start),
              pages.lower_bound(allocation.start + allocation.size));
}

bool is_managed(Address address) {
  return state().pages.contains(address / kPageBytes * kPageBytes);
}

bool has_managed_copy(Address address, int device) {
  bool has = false;
  for_each_page({address, 1},
                [&](const Page& page) { has = page.copies.test(place_of(location_of(device))); });
  return has;
}

void touch_managed(Span span, Use use) {
  for_each_page(span, [&](Page& page) {
    if (!page.copies.test(current_device())) ++platform().managed_faults;
    fetch(page, current_device(), use);
  });
}

Result cuMemPrefetchAsync_v2(Address start, std::size_t size, Location location, unsigned flags,
                             Stream stream) {
  CUDA_DOUBLE_ENTER(context)
  return flags == 0 ? prefetch({start, size}, location, stream) : Result::invalid_value;
}

Result cuMemPrefetchAsync(Address start, std::size_t size, int device, Stream stream) {
  CUDA_DOUBLE_ENTER(context)
  return prefetch({start, size}, location_of(device), stream);
}

Result cuMemAdvise_v2(Address start, std::size_t size, Advice advice, Location location) {
  CUDA_DOUBLE_ENTER(context)
  return advise({start, size}, advice, location);
}

Result cuMemAdvise(Address start, std::size_t size, Advice advice, int device) {
  CUDA_DOUBLE_ENTER(context)
  return advise({start, size}, advice, location_of(device));
}

}  // namespace farspan::cuda_double
