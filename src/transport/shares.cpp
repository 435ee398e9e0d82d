#include "transport/shares.hpp"

#include <algorithm>

#include "base/units.hpp"
#include "transport/socket.hpp"

namespace farspan::transport {
namespace {

/// What headers leave of a link, less enough for its queue to stay empty.
constexpr double kUsableShare = 0.92;
/// A link makes up for this much idle time, since timers fire late.
constexpr Duration kLinkBank = 400us;
/// Small transfers may run this far ahead of the link.
constexpr Duration kSmallLead = 1ms;
constexpr std::size_t kSmallBytes = 16_KiB;
/// One that has paused may catch up by this much, so that a gap between requests costs no share.
constexpr double kMostArrears = 1_MiB;
/// What one connection moves at a time while others may be waiting.
constexpr Duration kLinkSlice = 100us;
constexpr std::size_t kThreadSliceBytes = 256_KiB;
constexpr std::size_t kNarrowingBytes = 64_KiB;
constexpr Duration kContestLife = 1s;

}  // namespace

Shares::Claim::Claim(Shares& shares, const Sharer& sharer) : shares_(shares), sharer_(sharer) {
  const std::lock_guard lock(shares_.mutex_);
  account_ = &shares_.accounts_[&sharer];
}

std::optional<Clock::time_point> Shares::Claim::ask(bool is_small) {
  const Clock::time_point now = shares_.has_rate() ? Clock::now() : Clock::time_point();
  const std::lock_guard lock(shares_.mutex_);
  double& spent = account_->spent;
  spent = std::max(spent, shares_.mark_ - kMostArrears / sharer_.weight);
  const bool is_next = std::none_of(shares_.waiting_.begin(), shares_.waiting_.end(),
                                    [&](const Account* other) { return other->spent < spent; });
  // Those who are ahead of it are not taking what there is. It looks twice, since all timers may
  // have been late, and its own the first to fire.
  const bool is_idle = shares_.has_rate() && shares_.free_at_ < now - kLinkBank &&
                       std::exchange(seen_idle_since_, shares_.free_at_) == shares_.free_at_;
  const bool goes = is_idle || (is_next && shares_.free_at_ <= now + (is_small ? kSmallLead : 0s));
  note(!goes);
  if (!goes) return std::max(shares_.free_at_, is_next ? now : now + kLinkSlice);
  if (is_next) shares_.mark_ = std::max(shares_.mark_, spent);
  return std::nullopt;
}

void Shares::Claim::charge(std::size_t bytes) {
  const Clock::time_point now = shares_.has_rate() ? Clock::now() : Clock::time_point();
  const std::lock_guard lock(shares_.mutex_);
  account_->spent += static_cast<double>(bytes) / sharer_.weight;
  if (!shares_.has_rate()) return;
  const std::chrono::duration<double> time(static_cast<double>(bytes) / shares_.rate_);
  shares_.free_at_ =
      std::max(shares_.free_at_, now - kLinkBank) + std::chrono::duration_cast<Duration>(time);
}

void Shares::Claim::set_waiting(bool is_waiting) {
  if (is_waiting == is_waiting_) return;
  const std::lock_guard lock(shares_.mutex_);
  note(is_waiting);
}

bool Shares::Claim::is_behind() const {
  const std::lock_guard lock(shares_.mutex_);
  return (shares_.mark_ - account_->spent) * sharer_.weight > kMostArrears / 4;
}

void Shares::Claim::note(bool is_waiting) {
  if (std::exchange(is_waiting_, is_waiting) == is_waiting) return;
  if (is_waiting && account_->waiting++ == 0) shares_.waiting_.push_back(account_);
  if (!is_waiting && --account_->waiting == 0) std::erase(shares_.waiting_, account_);
}

std::size_t Shares::bytes_in(Duration time, std::size_t least, std::size_t most) const {
  return std::clamp(static_cast<std::size_t>(rate_ * to_seconds(time)), least, most);
}

Uplink::Uplink(std::uint64_t rate)
    : out_(static_cast<std::uint64_t>(kUsableShare * static_cast<double>(rate))),
      in_(static_cast<std::uint64_t>(kUsableShare * static_cast<double>(rate))) {}

bool Uplink::is_contested(const Sharer& sharer) {
  constexpr auto kRelaxed = std::memory_order_relaxed;
  const Clock::time_point now = Clock::now();
  // Seldom, so that threads can keep these lines in their caches.
  if (now - sharer.seen_at.load(kRelaxed) > kContestLife / 64) {
    sharer.seen_at.store(now, kRelaxed);
    const Sharer* other = last_.exchange(&sharer);
    if (other != nullptr && other != &sharer && now - other->seen_at.load(kRelaxed) < kContestLife)
      contested_until_.store(now + kContestLife, kRelaxed);
  }
  return now < contested_until_.load(kRelaxed);
}

Pacer::Pacer(Loop& loop, Uplink& uplink, int socket, Shares& thread, const Sharer& sharer,
             std::function<void()> resume)
    : uplink_(uplink),
      socket_(socket),
      uses_link_(socket >= 0 && uplink.shares(Way::out).has_rate()),
      sharer_(sharer),
      thread_(thread, sharer),
      link_{{{uplink.shares(Way::out), sharer}, {uplink.shares(Way::in), sharer}}},
      next_turn_(loop, resume),
      later_(loop, std::move(resume)) {}

void Pacer::begin_turn() {
  turn_bytes_ = 0;
  is_contested_ = uplink_.is_contested(sharer_);
  if (uses_link_) keep_window();
  if (!std::exchange(is_paused_, false)) return;
  thread_.set_waiting(false);
  for (Shares::Claim& claim : link_) claim.set_waiting(false);
}

/// Reading slowly does not slow a sender until the socket's buffer is full, which takes megabytes.
void Pacer::keep_window() {
  if (is_contested_ && (!narrowed_for_ || *narrowed_for_ >= kNarrowingBytes)) {
    // The window itself may be what keeps a heavy sharer from its share.
    const unsigned widths = link_[1].is_behind() ? 3 : 1;
    narrow_window(socket_, uplink_.shares(Way::in).rate(), kLinkSlice, widths);
    narrowed_for_ = 0;
  } else if (!is_contested_ && std::exchange(narrowed_for_, std::nullopt)) {
    widen_window(socket_);
  }
}

std::size_t Pacer::admit_in_turn(Way way, std::size_t wanted) {
  if (is_paused_) return 0;
  if (turn_bytes_ >= kThreadSliceBytes || thread_.ask(false)) {
    thread_.set_waiting(true);
    next_turn_.schedule();
    is_paused_ = true;
    return 0;
  }
  if (!uses_link_) return std::min(wanted, kThreadSliceBytes);
  if (const auto time = link_.at(way == Way::out ? 0 : 1).ask(wanted < kSmallBytes)) {
    later_.fire_by(*time);
    is_paused_ = true;
    return 0;
  }
  return std::min(wanted, uplink_.shares(way).bytes_in(kLinkSlice, kSmallBytes, kThreadSliceBytes));
}

std::size_t Pacer::admit_input(std::size_t room, bool is_large) {
  // It is asked as for a small transfer, and so must be given no more.
  return admit(Way::in,
               is_contested_ && uses_link_ && !is_large ? std::min(room, kSmallBytes - 1) : room);
}

void Pacer::charge_thread(std::size_t bytes) {
  if (!is_contested_) return;
  turn_bytes_ += bytes;
  thread_.charge(bytes);
}

void Pacer::charge(Way way, std::size_t bytes) {
  if (!is_contested_ || bytes == 0) return;
  charge_thread(bytes);
  if (way == Way::in && narrowed_for_) *narrowed_for_ += bytes;
  if (uses_link_) link_.at(way == Way::out ? 0 : 1).charge(bytes);
}

}  // namespace farspan::transport
