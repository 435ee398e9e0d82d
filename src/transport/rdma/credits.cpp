#include "transport/rdma/credits.hpp"

#include "base/units.hpp"

namespace farspan::transport::rdma {
namespace {

/// Reads go on while a node is frozen, so they wait no longer than this for its word.
constexpr Duration kLongestCreditWait = 250ms;

}  // namespace

Credits::Credits(Loop& loop, Link& socket, bool are_for_writes, std::function<void()> on_grant)
    : socket_(socket), on_grant_(std::move(on_grant)), overdue_(loop, on_grant_) {
  header = {.type = protocol::Type::credit, .block = are_for_writes ? 1U : 0U};
}

bool Credits::allow() {
  const Clock::time_point now = Clock::now();
  if (now < free_until_) return true;
  if (!asked_at_ && balance_ <= last_grant_) {
    asked_at_ = now;
    socket_.submit(*this);
  }
  if (balance_ > 0 || now - *asked_at_ >= kLongestCreditWait) return true;
  overdue_.fire_by(*asked_at_ + kLongestCreditWait);
  return false;
}

void Credits::spend(std::size_t bytes) {
  if (balance_ > 0 && Clock::now() >= free_until_) balance_ -= static_cast<std::int64_t>(bytes);
}

void Credits::on_reply(Reply& reply) {
  protocol::Credit credit;
  if (reply.payload.size() != sizeof credit) return on_failure({ErrorCode::protocol, ""});
  std::memcpy(&credit, reply.payload.data(), sizeof credit);
  asked_at_.reset();
  if (credit.bytes == 0) return on_grant_();
  last_grant_ = static_cast<std::int64_t>(std::min(credit.bytes, 1_GiB));
  balance_ += last_grant_;
  if (credit.free_microseconds != 0) {
    free_until_ = Clock::now() + 1us * std::min<std::uint64_t>(credit.free_microseconds, 1s / 1us);
    // Enough to go on with while it asks again.
    balance_ = last_grant_;
  }
  on_grant_();
}

void Credits::on_failure(const Error& /*error*/) {
  asked_at_.reset();
  free_until_ = Clock::now() + kLongestCreditWait;
  on_grant_();
}

}  // namespace farspan::transport::rdma
