// How a Group comes to be.

#include "base/fail.hpp"
#include "base/launcher.hpp"
#include "base/log.hpp"
#include "base/text.hpp"
#include "base/units.hpp"
#include "collective/group.hpp"
#include "topology/interfaces.hpp"

namespace farspan::collective {
namespace {

constexpr unsigned kMostRanks = 65'536;
/// How long rank 0 stays to tell latecomers why there is no group, and tries for a taken venue.
constexpr Duration kLinger = 3s;
constexpr Duration kJoinWarning = 30s;

/// The doorways that `invite` has opened, by their numbers.
struct Invited {
  std::mutex mutex;
  std::map<std::uint64_t, Doorway> doorways;
};

Invited& invited() {
  static auto* const all = new Invited;
  return *all;
}

std::optional<Doorway> take_invited(std::uint64_t door) {
  const std::lock_guard lock(invited().mutex);
  auto entry = invited().doorways.extract(door);
  return entry ? std::optional(std::move(entry.mapped())) : std::nullopt;
}

GroupSettings with_rank(GroupSettings settings) {
  if (settings.rank.has_value() != settings.size.has_value())
    fail(ErrorCode::invalid_argument, "give both the rank and the group's size, or neither");
  if (!settings.rank) {
    const std::optional<Launcher> launch = find_launcher();
    if (!launch) {
      fail(
          ErrorCode::invalid_argument,
          "give the rank and the group's size, or start the program with torchrun, mpirun or srun");
    }
    settings.rank = launch->rank;
    settings.size = launch->size;
  }
  if (*settings.size == 0 || *settings.size > kMostRanks)
    fail(ErrorCode::invalid_argument, "a group has 1 to {} ranks, not {}", kMostRanks,
         *settings.size);
  if (*settings.rank >= *settings.size)
    fail(ErrorCode::invalid_argument, "there is no rank {} in a group of {}", *settings.rank,
         *settings.size);
  return settings;
}

std::string pepper_of(const GroupSettings& settings) {
  if (!settings.token_file.value_or("").empty())
    return protocol::Credential::read_token(*settings.token_file).token();
  if (!settings.secret_file.value_or("").empty())
    return protocol::Secret::read(*settings.secret_file).credential({.tenant = "group"}).token();
  if (*settings.tls_data)
    fail(ErrorCode::invalid_argument, "tls-data needs a key: give token-file or secret-file");
  return {};
}

std::string host_or(const GroupSettings& settings, const std::function<std::string()>& otherwise) {
  return settings.host.value_or("").empty() ? otherwise() : *settings.host;
}

/// Throws `not_found` if it cannot be reached from here.
transport::SocketAddress referee_address(const Ticket& ticket, Duration limit) {
  if (transport::is_local(ticket.door)) return transport::local_address(ticket.door);
  const auto address = transport::resolve(transport::HostPort::parse(ticket.address), limit)[0];
  if (!address.is_loopback()) return address;
  fail(
      ErrorCode::not_found,
      "it no longer waits for this group; or it is on another machine, and needs group-host there");
}

}  // namespace

std::string Group::invite(GroupSettings settings) {
  settings = resolve(std::move(settings));
  const std::string host = host_or(settings, [&]() -> std::string {
    const std::optional<Launcher> launch = find_launcher();
    if (launch && launch->is_on_one_machine) return "127.0.0.1";
    const std::string peer = settings.address.value_or(launch ? launch->master : "");
    if (!peer.empty()) return own_host_towards(peer, *settings.timeout);
    return launch ? transport::own_host(nullptr) : "127.0.0.1";
  });
  Doorway doorway(host, *settings.timeout);
  const Ticket ticket = doorway.make_ticket();
  const std::lock_guard lock(invited().mutex);
  invited().doorways.emplace(ticket.door, std::move(doorway));
  return ticket.text();
}

std::shared_ptr<Group> Group::join(GroupSettings settings, std::unique_ptr<Venue> venue) {
  const std::string name = settings.name.empty() ? "a group" : "the group " + quote(settings.name);
  return with_context([&] { return "cannot join " + name; },
                      [&] {
                        auto group = make_process_local<Group>(
                            with_rank(resolve(std::move(settings))), std::move(venue));
                        group->meet();
                        return group;
                      });
}

Group::Group(GroupSettings settings, std::unique_ptr<Venue> venue)
    : settings_(std::move(settings)),
      card_(make_card(settings_, ports_)),
      pepper_(venue ? "" : pepper_of(settings_)),
      venue_(std::move(venue)) {}

void Group::meet() {
  const Clock::time_point start = Clock::now();
  const Clock::time_point deadline = start + *settings_.timeout;
  if (!settings_.invitation.empty()) {
    const std::optional<Ticket> ticket = Ticket::parse(trim(settings_.invitation));
    if (!ticket) fail(ErrorCode::invalid_argument, "the invitation is not one that `invite` made");
    std::optional<Doorway> own = rank() == 0 ? take_invited(ticket->door) : std::nullopt;
    if (const auto cause = try_to_join(*ticket, std::move(own), deadline))
      fail(ErrorCode::unavailable, "rank 0 cannot be reached: {}", cause->what());
  } else if (size() == 1 && !venue_) {
    Doorway own("127.0.0.1", *settings_.timeout);
    const Ticket ticket = own.make_ticket();
    if (const auto cause = try_to_join(ticket, std::move(own), deadline)) throw Error(*cause);
  } else {
    if (!venue_) venue_ = make_venue(settings_);
    bool has_warned = false;
    for (Duration pause = 2ms;; pause = std::min<Duration>(2 * pause, 200ms)) {
      const std::optional<Error> cause = try_venue(deadline);
      if (!cause) break;
      if (settings_.stop.stop_requested()) fail(ErrorCode::cancelled, "it has been cancelled");
      const Clock::time_point now = Clock::now();
      if (rank() == 0 && cause->code() != ErrorCode::busy &&
          now >= std::min(deadline, start + kLinger)) {
        fail(ErrorCode::busy, "rank 0 cannot wait {}: {}; choose another name or group-address",
             venue_->name(), cause->what());
      }
      const std::string text =
          fmt::format("rank 0 is not to be found {}: {}", venue_->name(), cause->what());
      if (now + pause >= deadline) fail(ErrorCode::timed_out, "{}", text);
      if (now - start >= kJoinWarning && !std::exchange(has_warned, true))
        log::warning("rank {} waits to join its group, but {}", rank(), text);
      std::this_thread::sleep_for(pause);
    }
  }
  bool have_all_gpus = true;
  for (unsigned other = 0; other < size(); ++other) have_all_gpus &= seating_->card(other).has_gpu;
  if (have_all_gpus) start_nccl(settings_.device, deadline);
}

std::optional<Error> Group::try_venue(Clock::time_point deadline) {
  if (rank() == 0) {
    Doorway own(host_or(settings_, [&] { return venue_->own_host(); }), *settings_.timeout);
    const Ticket ticket = own.make_ticket();
    if (venue_->post(ticket)) {
      if (const auto cause = try_to_join(ticket, std::move(own), deadline)) throw Error(*cause);
      return std::nullopt;
    }
  }
  // A second rank 0 calls on the first, so that all ranks hear of it.
  std::optional<Ticket> ticket;
  try {
    ticket = venue_->read();
  } catch (const Error& error) {
    // A host's name may be unknown until its container runs.
    if (error.code() != ErrorCode::not_found && error.code() != ErrorCode::unavailable) throw;
    return error;
  }
  return try_to_join(*ticket, std::nullopt, deadline);
}

std::optional<Error> Group::try_to_join(const Ticket& ticket, std::optional<Doorway> own,
                                        Clock::time_point deadline) {
  const bool is_host = own.has_value();
  transport::SocketAddress address;
  try {
    address = referee_address(ticket, *settings_.timeout);
  } catch (const Error& error) {
    return error;
  }
  if (!own) {
    own.emplace(
        host_or(settings_, [&] { return own_host_towards(ticket.address, *settings_.timeout); }),
        *settings_.timeout);
  }
  card_.address = own->address;
  card_.door = own->number;
  card_.tcp_mbit_per_s =
      topology::speed_of_address(transport::HostPort::parse(own->address).host) / 125'000;
  auto outcome = on_loop([&] {
    auto future = joining_.emplace().get_future();
    early_.clear();
    liaison_.reset();
    door_.emplace(
        loop_, std::move(*own), protocol::Secret::from(ticket.nonce + pepper_), size(),
        [this](auto talk, GroupMessage& message) { on_caller(std::move(talk), message); });
    if (is_host) referee_.emplace(loop_, card_);
    try {
      liaison_.emplace(Talk::dial(loop_, address, door_->secret()), card_,
                       static_cast<Liaison::Rank&>(*this), is_host ? &*referee_ : nullptr);
    } catch (const Error& error) {
      on_refusal(error);
    }
    return future;
  });
  const Clock::time_point start = Clock::now();
  bool has_warned = rank() != 0;
  while (outcome.wait_until(std::min(deadline, Clock::now() + 100ms)) !=
         std::future_status::ready) {
    on_loop([&] {
      if (!joining_) return;
      liaison_->ask({});
      std::string report = liaison_->report({});
      if (report.empty()) report = "some ranks have not come";
      if (Clock::now() - start >= kJoinWarning && !std::exchange(has_warned, true))
        log::warning("rank 0 waits for its group, but {}", report);
      const bool stops = settings_.stop.stop_requested();
      if (Clock::now() < deadline && !stops) return;
      const Error error =
          stops ? make_error(ErrorCode::cancelled, "rank {} has stopped waiting", rank())
                : make_error(ErrorCode::timed_out, "{} within {}", report,
                             format_duration(*settings_.timeout));
      liaison_->give_up(error);
      on_verdict(error);
    });
  }
  const Joining joining = outcome.get();
  if (!joining.is_final) return joining.error;
  if (!joining.error) return std::nullopt;
  const Clock::time_point until = std::min(deadline, Clock::now() + kLinger);
  while (is_host && Clock::now() < until && !settings_.stop.stop_requested() &&
         on_loop([&] { return referee_->expects_more(); }))
    std::this_thread::sleep_for(10ms);
  throw Error(*joining.error);
}

void Group::on_caller(std::shared_ptr<Talk> talk, GroupMessage& message) {
  if (message.kind == GroupMessage::Kind::join && message.cards.size() == 1 && referee_) {
    referee_->admit(std::move(talk), std::move(message.cards[0]));
  } else if (message.kind == GroupMessage::Kind::line && message.terms.size() == 1) {
    engine_ ? engine_->answer(std::move(talk), message.terms[0])
            : void(early_.emplace_back(std::move(talk), message.terms[0]));
  }
}

void Group::on_roster(std::vector<protocol::RankCard> cards) {
  if (cards.size() != size()) fail(ErrorCode::protocol, "the roster has another size");
  costs_.emplace(seating_.emplace(std::move(cards)));
  engine_.emplace(Switchboard::Surroundings{loop_, settings_, ports_, *seating_, door_->secret()},
                  *liaison_, [this] { nccl_.abort(); });
  for (auto& [talk, terms] : std::exchange(early_, {})) engine_->answer(std::move(talk), terms);
  std::exchange(joining_, {})->set_value({});
}

void Group::on_refusal(const Error& cause) {
  if (!joining_) return;
  const Error stranger(cause.code(), "it has another token or secret, or is another program");
  std::exchange(joining_, {})
      ->set_value({cause.code() == ErrorCode::denied ? stranger : cause, false});
}

void Group::on_verdict(const Error& verdict) {
  if (engine_) engine_->break_down(verdict);
  if (joining_) std::exchange(joining_, {})->set_value({verdict});
}

void Group::on_gone(std::span<const std::uint32_t> ranks) {
  if (engine_) engine_->note_gone(ranks);
}

protocol::RankState Group::state() const {
  protocol::RankState state = engine_ ? engine_->state() : protocol::RankState();
  // Another thread may have made its first call since the wait began.
  if (has_other_callers_) state.blocked.clear();
  return state;
}

}  // namespace farspan::collective
