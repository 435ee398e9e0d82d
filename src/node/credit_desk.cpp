#include "node/credit_desk.hpp"

#include "base/fail.hpp"
#include "base/units.hpp"

namespace farspan::node {
namespace {

/// What one credit is worth of the link, and how long a tenant that is alone need not ask.
constexpr Duration kCreditTime = 1ms;
constexpr Duration kFreeTime = 50ms;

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
  try_answer();
}

void CreditDesk::try_answer() {
  protocol::Credit credit{bytes_};
  if (!uplink_.is_contested(sharer_)) {
    claim_.set_waiting(false);
    credit.free_microseconds = kFreeTime / 1us;
  } else if (const auto time = claim_.ask(false)) {
    return later_.fire_by(*time);
  } else {
    claim_.charge(bytes_);
  }
  std::exchange(waiting_, std::nullopt)
      ->reply(std::string(reinterpret_cast<const char*>(&credit), sizeof credit));
}

}  // namespace farspan::node
