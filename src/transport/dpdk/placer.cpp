#include "transport/dpdk/placer.hpp"

#include "base/log.hpp"

namespace farspan::transport::dpdk {

namespace place_kernel = device::place_kernel;

static_assert(place_kernel::kReady == PacketList::kReady);
static_assert(place_kernel::kDone == PacketList::kDone);

Placer::Placer(PacketList& list, device::Backend& backend)
    : list_(list),
      backend_(backend),
      items_(backend.allocate_staging(kItems * sizeof(place_kernel::Item))),
      queue_(backend.make_queue()) {
  for (unsigned i = 0; i < kItems; ++i) {
    const PacketList::Item parts = list.item(i);
    item(i) = {parts.status, parts.count, parts.payloads, {}};
  }
}

place_kernel::Item& Placer::item(std::uint64_t number) const {
  return reinterpret_cast<place_kernel::Item*>(items_->data())[number % kItems];
}

bool Placer::has_room() {
  if (!added_.empty()) return added_.size() < place_kernel::kMostPayloads;
  return submitted_ < kItems || has_reached(submitted_ + 1 - kItems);
}

void Placer::add(Parcel& parcel, std::byte* destination) {
  if (has_failed_) return;
  item(submitted_).destinations[added_.size()] = destination;
  added_.push_back(parcel.hand_over());
}

std::uint64_t Placer::submit() {
  if (added_.empty()) return submitted_;
  try {
    list_.populate(submitted_ % kItems, added_);
    ++submitted_;
  } catch (const std::exception& error) {
    log::warning("{}", error.what());
  }
  added_.clear();
  keep_running();
  return submitted_;
}

bool Placer::has_reached(std::uint64_t mark) {
  reap();
  if (reaped_ < mark) keep_running();
  return reaped_ >= mark;
}

void Placer::reap() {
  for (; reaped_ < submitted_ && list_.is_done(reaped_ % kItems); ++reaped_)
    list_.clean_up(reaped_ % kItems);
}

void Placer::keep_running() {
  try {
    if (ended_ && !ended_->fired()) return;
    ended_.reset();
    // It may have done more before it ended.
    reap();
    if (reaped_ == submitted_) return;
    std::byte* items = backend_.address_of_staging(items_->data());
    backend_.place({reinterpret_cast<place_kernel::Item*>(items), reaped_}, queue_.get());
    ended_ = backend_.record(queue_.get());
  } catch (const std::exception& error) {
    give_up(error);
  }
}

/// These calls fail only once the context has, and then no kernel runs.
void Placer::give_up(const std::exception& error) {
  log::warning("frames no longer go straight to the GPU: {}", error.what());
  has_failed_ = true;
  ended_.reset();
  for (; reaped_ < submitted_; ++reaped_) list_.clean_up(reaped_ % kItems);
}

}  // namespace farspan::transport::dpdk
