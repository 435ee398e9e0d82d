#include "transport/dock.hpp"

#include <sys/resource.h>

#include "base/fail.hpp"
#include "base/log.hpp"

namespace farspan::transport {
namespace {

constexpr std::size_t kLeastDockedBytes = 64_KiB;
constexpr std::size_t kQuayBytes = Dock::kBerths * Dock::kBerthBytes;
/// Making a quay takes about as long as it saves on this much.
constexpr std::size_t kBytesBeforeQuay = 32_MiB;
constexpr Duration kIdleTime = 25ms;
/// Of so many loads, one tries the way that has been slower.
constexpr unsigned kLoadsPerTrial = 32;

}  // namespace

Dock::Berth Dock::load(std::size_t size, const Fill& fill) {
  if (size < kLeastDockedBytes || size > kBerthBytes) return {};
  if (quay_ && quay_->is_abandoned) quay_.reset();
  if (!quay_ && (bytes_without_quay_ += size) >= kBytesBeforeQuay) {
    bytes_without_quay_ = 0;
    quay_ = make_quay();
    closer_.fire_by(Clock::now() + kIdleTime);
  }
  if (!quay_ || quay_->free.empty()) return {};
  Berth berth;
  berth.quay_ = quay_;
  berth.offset_ = quay_->free.back();
  quay_->free.pop_back();
  fill_the_quicker_way(quay_->memory.data() + berth.offset_, size, fill);
  return berth;
}

void Dock::close_if_idle() {
  const bool has_loaded = std::exchange(loads_at_last_look_, loads_) != loads_;
  if (quay_ && !has_loaded && quay_->free.size() == kBerths) quay_.reset();
  if (quay_) closer_.fire_by(Clock::now() + kIdleTime);
}

/// Stores into the cache are the quicker, unless the berth's last reader has another cache: then
/// each line must first be taken from that, which makes them three times as slow.
void Dock::fill_the_quicker_way(std::byte* room, std::size_t size, const Fill& fill) {
  const bool is_trial = ++loads_ % kLoadsPerTrial == 0;
  const std::size_t way = (costs_[1] < costs_[0]) != is_trial ? 1 : 0;
  const Clock::time_point start = Clock::now();
  fill(room, static_cast<codec::Cache>(way));
  const double cost = static_cast<double>((Clock::now() - start) / 1ns) / static_cast<double>(size);
  // One interruption must not count for much.
  double& known = costs_.at(way);
  known = known == 0 ? cost : known + (std::min(cost, 2 * known) - known) / 4;
}

/// Null if the system refuses.
std::shared_ptr<Dock::Quay> Dock::make_quay() {
  // Beyond this limit the refusal would be SIGXFSZ.
  if (rlimit limit{}; getrlimit(RLIMIT_FSIZE, &limit) != 0 || limit.rlim_cur < kQuayBytes)
    return nullptr;
  try {
    auto quay = std::make_shared<Quay>();
    quay->file = make_memfd("farspan-dock", kQuayBytes);
    quay->memory = Pages::shared(quay->file.get(), kQuayBytes, true);
    commit(quay->file.get(), quay->memory, 0, kQuayBytes);
    for (std::size_t berth = kBerths; berth-- != 0;) quay->free.push_back(berth * kBerthBytes);
    return quay;
  } catch (const Error& error) {
    log::debug("sending without a dock: {}", error.what());
    return nullptr;
  }
}

}  // namespace farspan::transport
