#include "collective/door.hpp"

#include <charconv>

#include "base/fail.hpp"
#include "base/log.hpp"
#include "base/system.hpp"
#include "base/text.hpp"
#include "base/units.hpp"

namespace farspan::collective {
namespace {

constexpr std::string_view kTicketPrefix = "farspan-group1.";
constexpr std::size_t kDoorDigits = 16;
constexpr std::size_t kNonceDigits = 32;

}  // namespace

std::string Ticket::text() const {
  return fmt::format("{}{:016x}{}@{}", kTicketPrefix, door, nonce, address);
}

std::optional<Ticket> Ticket::parse(std::string_view text) {
  constexpr std::size_t kAddressStart = kTicketPrefix.size() + kDoorDigits + kNonceDigits + 1;
  if (text.size() <= kAddressStart) return std::nullopt;
  const std::string_view digits = text.substr(kTicketPrefix.size());
  Ticket ticket{0, std::string(digits.substr(kDoorDigits, kNonceDigits)),
                std::string(text.substr(kAddressStart))};
  std::from_chars(digits.begin(), digits.begin() + kDoorDigits, ticket.door, 16);
  return ticket.text() == text ? std::optional(ticket) : std::nullopt;
}

Doorway::Doorway(const std::string& host, Duration limit) : number(random_id()) {
  sockets[0] = transport::listen_on(transport::local_address(number));
  const transport::HostPort name = transport::HostPort::parse(host, 0);
  const transport::SocketAddress own = transport::resolve(name, limit).front();
  if (own.is_wildcard() || name.port != 0)
    fail(ErrorCode::invalid_argument, "group-host is one address with no port, not {}",
         quote(host));
  if (!(sockets[1] = transport::try_to_listen(own))) {
    fail(ErrorCode::invalid_argument,
         "cannot listen on {}: {}; set group-host to an address of this machine", quote(host),
         errno_text());
  }
  address = transport::bound_address(sockets[1].get()).numeric().text();
}

Ticket Doorway::make_ticket() const {
  return {number, fmt::format("{:016x}{:016x}", random_id(), random_id()), address};
}

Door::Door(transport::Loop& loop, Doorway doorway, const protocol::Secret& secret, unsigned size,
           OnCaller on_caller)
    : loop_(loop),
      doorway_(std::move(doorway)),
      secret_(secret),
      most_strangers_(4 * std::size_t{size} + 64),
      on_caller_(std::move(on_caller)) {
  watch();
}

void Door::watch() {
  for (const Descriptor& socket : doorway_.sockets) loop_.watch(socket.get(), EPOLLIN, *this);
}

void Door::shut() {
  retry_.cancel();
  strangers_.clear();
  for (Descriptor& socket : doorway_.sockets) {
    loop_.unwatch(socket.get());
    socket.reset();
  }
}

void Door::on_ready(std::uint32_t /*events*/) {
  for (const Descriptor& socket : doorway_.sockets) {
    try {
      const int fd = accept4(socket.get(), nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC);
      if (fd >= 0) admit(Descriptor(fd));
      if (fd < 0 && errno != EAGAIN && errno != ECONNABORTED) fail_errno("accept a connection");
    } catch (const Error& error) {
      if (!std::exchange(has_warned_, true)) log::warning("a rank of a group {}", error.what());
      loop_.unwatch(socket.get());
      retry_.fire_by(Clock::now() + 100ms);
    }
  }
}

void Door::admit(Descriptor socket) {
  if (strangers_.size() >= most_strangers_) strangers_.pop_front();
  const auto entry =
      strangers_.insert(strangers_.end(), Talk::answer(loop_, std::move(socket), secret_));
  (*entry)->handlers = {[this, entry](GroupMessage& message) {
                          std::shared_ptr<Talk> talk = *entry;
                          strangers_.erase(entry);
                          talk->handlers = {[](auto&) {}, [](auto&) {}};
                          on_caller_(std::move(talk), message);
                        },
                        [this, entry](const Error& /*error*/) { strangers_.erase(entry); }};
}

}  // namespace farspan::collective
