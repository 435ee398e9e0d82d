// Rank 0 listens at an address that all know, and tells each caller the job's number and its
// ticket.

#include "collective/venue.hpp"

#include <poll.h>
#include <unistd.h>

#include "base/fail.hpp"
#include "base/launcher.hpp"
#include "base/system.hpp"
#include "base/text.hpp"
#include "base/units.hpp"
#include "codec/crc.hpp"

namespace farspan::collective {
namespace {

using transport::HostPort;
using transport::SocketAddress;

/// Below the ports that the kernel hands out, and below those that PyTorch's users choose.
constexpr unsigned kFirstVenuePort = 20'000;
constexpr unsigned kVenuePorts = 6'000;

/// Debian's machines know their own name as 127.0.1.1, which other machines cannot reach.
bool is_own_name(const std::string& host, const SocketAddress& address) {
  return address.is_loopback() && host != "localhost" && host != address.numeric().host;
}

bool is_own_user(int socket, const SocketAddress& address) {
  ucred peer{};
  socklen_t size = sizeof peer;
  return !address.is_unix() ||
         (getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &peer, &size) == 0 && peer.uid == geteuid());
}

class SocketVenue final : public Venue {
 public:
  /// With no `place` it is on this machine.
  SocketVenue(std::optional<HostPort> place, std::uint64_t job, Duration limit)
      : place_(std::move(place)), job_(job), limit_(limit) {}

  ~SocketVenue() override {
    if (!thread_.joinable()) return;
    stop_.ring();
    thread_.join();
  }

  [[nodiscard]] std::string name() const override {
    return place_ ? "at " + printable(place_->text()) : "on this machine";
  }

  std::string own_host() override {
    return place_ ? own_host_towards(place_->text(), limit_) : "127.0.0.1";
  }

  bool post(const Ticket& ticket) override {
    SocketAddress own = address();
    const bool is_hidden = place_ && is_own_name(place_->host, own);
    Descriptor listener = is_hidden ? Descriptor() : transport::try_to_listen(own);
    // Others may know this machine by an address that it does not have.
    if (is_hidden || (!listener && errno == EADDRNOTAVAIL)) {
      if (!is_hidden && is_taken()) return false;
      const char* any = own.storage.ss_family == AF_INET6 ? "::" : "0.0.0.0";
      listener = transport::try_to_listen(own = transport::resolve({any, place_->port}, limit_)[0]);
    }
    if (!listener && errno == EADDRINUSE) return false;
    if (!listener) fail_errno("listen " + name());
    listener_ = std::move(listener);
    thread_ = start_thread("farspan-venue",
                           [this, own, text = heading() + ticket.text()] { serve(own, text); });
    return true;
  }

  Ticket read() override {
    const SocketAddress other = address();
    const Descriptor socket = transport::open_socket(other);
    if (::connect(socket.get(), other.get(), other.size) != 0 && errno != EINPROGRESS)
      fail(ErrorCode::not_found, "nothing listens there");
    std::string text(256, '\0');
    std::size_t size = 0;
    for (ssize_t got = 0; got >= 0 && size < text.size(); size += std::max<ssize_t>(got, 0)) {
      pollfd wait{socket.get(), POLLIN, 0};
      if (poll(&wait, 1, static_cast<int>(std::min<Duration>(limit_, 2s) / 1ms)) == 0)
        fail(ErrorCode::not_found, "no answer comes from there");
      iovec room{text.data() + size, text.size() - size};
      got = transport::receive_some(socket.get(), {&room, 1});
      if (got < 0 && got != -ECONNRESET) fail(ErrorCode::not_found, "nothing listens there");
    }
    text.resize(size);
    if (is_own_user(socket.get(), other) && text.starts_with(heading())) {
      if (const auto ticket = Ticket::parse(text.substr(heading().size()))) return *ticket;
    }
    fail(ErrorCode::not_found, "another program or group listens there");
  }

 private:
  [[nodiscard]] std::string heading() const { return fmt::format("{:016x}\n", job_); }

  [[nodiscard]] SocketAddress address() const {
    return place_ ? transport::resolve(*place_, limit_).front() : transport::local_address(job_);
  }

  bool is_taken() {
    try {
      (void)read();
      return true;
    } catch (const Error&) {
      return false;
    }
  }

  void serve(const SocketAddress& own, std::string text) const {
    std::array<pollfd, 2> waits{{{stop_.fd(), POLLIN, 0}, {listener_.get(), POLLIN, 0}}};
    while (poll(waits.data(), waits.size(), -1) < 0 || waits[0].revents == 0) {
      const Descriptor caller(accept4(listener_.get(), nullptr, nullptr, SOCK_CLOEXEC));
      iovec part{text.data(), text.size()};
      if (caller && is_own_user(caller.get(), own)) transport::send_some(caller.get(), {&part, 1});
      if (!caller) std::this_thread::sleep_for(10ms);
    }
  }

  const std::optional<HostPort> place_;
  const std::uint64_t job_;
  const Duration limit_;
  Descriptor listener_;
  Bell stop_;
  std::thread thread_;
};

}  // namespace

std::string own_host_towards(const std::string& peer, Duration limit) {
  const HostPort name = HostPort::parse(peer);
  const SocketAddress address = transport::resolve(name, limit).front();
  if (address.is_loopback() && !is_own_name(name.host, address)) return address.numeric().host;
  return transport::own_host(&address);
}

std::unique_ptr<Venue> make_venue(const GroupSettings& settings) {
  const auto meet = [&](std::optional<HostPort> place, const std::string& job) {
    const std::uint64_t number = codec::digest(fmt::format("group\n{}\n{}", settings.name, job));
    if (place && place->port == 0) place->port = kFirstVenuePort + number % kVenuePorts;
    return std::make_unique<SocketVenue>(std::move(place), number, *settings.timeout);
  };
  if (!settings.address.value_or("").empty()) {
    return with_context([] { return "group-address"; },
                        [&] { return meet(HostPort::parse(*settings.address, 0), ""); });
  }
  const std::optional<Launcher> launch = find_launcher();
  if (!launch && settings.name.empty()) {
    fail(ErrorCode::invalid_argument,
         "with no launcher, the ranks need a way to meet: give the group a name if all are on this "
         "machine, or else set group-address to HOST:PORT on rank 0's");
  }
  if (!launch || launch->is_on_one_machine)
    return meet({}, fmt::format("{}\n{}", geteuid(), launch ? launch->job : ""));
  if (launch->master.empty()) {
    fail(ErrorCode::invalid_argument,
         "the launcher does not say where rank 0 is; set MASTER_ADDR to its machine, as with "
         "`mpirun -x MASTER_ADDR=HOST`, or join through a pool");
  }
  return meet(HostPort{launch->master, 0}, launch->job);
}

}  // namespace farspan::collective
