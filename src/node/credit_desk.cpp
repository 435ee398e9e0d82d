#include "node/credit_desk.hpp"

#include "base/fail.hpp"
#include "base/units.hpp"

namespace farspan::node {
namespace {

/// What one credit is worth of the link, and how long a tenant that is alone need not ask.
constexpr Duration kCreditTime = 1ms;
constexpr Duration kFreeTime = 50ms;
/// A client that hears nothing takes the node for frozen, and goes on without credit. So one whose
/// turn is further off than this is given none, and asks again. It keeps its place meanwhile.
constexpr Duration kLongestSilence = 50ms;

}  // namespace

CreditDesk::CreditDesk(transport::Connection& connection, transport::Uplink::Way way,
                       const transport::Sharer& sharer)
    : uplink_(connection.uplink()),
      sharer_(sharer),
      bytes_(uplink_.shares(way).bytes_in(kCreditTime, 64_KiB, 64_MiB)),
      claim_(uplink_.shares(way), sharer),
      later_(connection.loop(), [this] { try_answer(); }) {}

void CreditDesk::on_request(transport::Connection& connection, const protocol::Header& request) {
  if (waiting_) fail(ErrorCode::protocol, "an earlier request for credit is still waiting");
  waiting_ = connection.defer(request);
  answer_by_ = Clock::now() + kLongestSilence;
  if (turn_ == Turn::none) turn_ = Turn::awaited;
  try_answer();
}

void CreditDesk::try_answer() {
  if (turn_ == Turn::none) return;
  protocol::Credit credit;
  if (!uplink_.is_contested(sharer_)) {
    claim_.set_waiting(false);
    credit.free_microseconds = kFreeTime / 1us;
    turn_ = Turn::come;
  } else if (turn_ == Turn::awaited) {
    if (const auto time = claim_.ask(false)) {
      later_.fire_by(*time);
    } else {
      claim_.charge(bytes_);
      turn_ = Turn::come;
    }
  }
  if (!waiting_) return;
  if (turn_ == Turn::come) {
    credit.bytes = bytes_;
    turn_ = Turn::none;
  } else if (Clock::now() < answer_by_) {
    return later_.fire_by(answer_by_);
  }
  std::exchange(waiting_, std::nullopt)
      ->reply(std::string(reinterpret_cast<const char*>(&credit), sizeof credit));
}

}  // namespace farspan::node
