#include "collective/switchboard.hpp"

#include "base/fail.hpp"
#include "base/log.hpp"
#include "base/units.hpp"
#include "transport/rdma/pairing.hpp"

namespace farspan::collective {

using protocol::LineTerms;

/// Four messages make a line, and TLS ends after the second unless the data stays under it:
///
/// 1. The dialer offers its NICs.
/// 2. The other picks a pair of NICs, and tells its end of a queue pair.
/// 3. The dialer tells its end, or passes the shared memory.
/// 4. The other has seen packets get through, and the line is open.
class Switchboard::Setup {
 public:
  Setup(Switchboard& board, unsigned peer, unsigned lane)
      : board_(board),
        around_(board.around_),
        peer_(peer),
        transport_(around_.seating.transport(board.rank_, peer)),
        terms_{board.rank_, lane} {}

  /// Null until it is open.
  transport::Line* line() {
    if (!line_ && !talk_ && !failure_) {
      if (board_.is_gone_[peer_]) fail(ErrorCode::unavailable, "that rank has gone");
      if (is_dialer()) guarded([this] { dial(); });
    }
    if (failure_) throw Error(*failure_);
    return line_.get();
  }

  void answer(std::shared_ptr<Talk> talk, const LineTerms& offer) {
    if (line_ || talk_ || failure_) return;
    listen(std::move(talk));
    guarded([&] { hear(offer); });
  }

 private:
  [[nodiscard]] bool is_dialer() const { return board_.rank_ > peer_; }
  [[nodiscard]] bool tries_rdma() const {
    return transport_ == Transport::rdma && terms_.no_rdma.empty();
  }
  [[nodiscard]] transport::LineOptions line_options() const {
    return {around_.seating.message_bytes(), board_.on_wake_};
  }

  void guarded(const std::function<void()>& body) {
    try {
      body();
    } catch (const std::exception&) {
      break_off(current_error());
    }
  }

  void break_off(const Error& error) {
    failure_ = error;
    talk_.reset();
    board_.on_wake_();
  }

  /// Returns whether RDMA is still in play after `body`.
  bool with_rdma(const std::function<void()>& body) {
    try {
      if (tries_rdma()) body();
    } catch (const Error& error) {
      terms_.no_rdma = error.what();
    }
    return tries_rdma();
  }

  /// For a step that ends later. The loop's next turn goes on with `next`.
  transport::RdmaLine::Done then(std::function<void()> next) {
    return [this, next = std::move(next)](const Error* error) {
      if (error != nullptr) terms_.no_rdma = error->what();
      next_ = next;
      resume_.schedule();
    };
  }

  void listen(std::shared_ptr<Talk> talk) {
    talk_ = std::move(talk);
    talk_->handlers = {
        [this](GroupMessage& message) { guarded([&] { hear(message.terms.at(0)); }); },
        [this](const Error& error) { break_off(error); }};
  }

  void say(int descriptor = -1) {
    talk_->say({.kind = GroupMessage::Kind::line, .terms = {terms_}}, descriptor);
  }

  void dial() {
    const protocol::RankCard& other = around_.seating.card(peer_);
    const transport::SocketAddress address =
        transport_ == Transport::shm
            ? transport::local_address(other.door)
            : transport::resolve(transport::HostPort::parse(other.address), 1s).front();
    listen(Talk::dial(around_.loop, address, around_.secret));
    with_rdma([&] { terms_.nics = around_.ports.fabric->describe(); });
    say();
    terms_.nics.clear();
  }

  void hear(const LineTerms& theirs) {
    if (terms_.no_rdma.empty()) terms_.no_rdma = theirs.no_rdma;
    const bool is_first = !std::exchange(has_heard_, true);
    if (!is_dialer()) return is_first ? pick(theirs) : try_out(theirs);
    is_first ? follow(theirs) : open();
  }

  void end_tls() {
    if (transport_ == Transport::shm || !*around_.settings.tls_data) talk_->end_tls();
  }

  void make_pair(std::size_t nic, const std::string& gid, std::optional<std::uint16_t> partition) {
    if (!board_.completions_) board_.completions_.emplace(around_.loop, *around_.ports.fabric);
    rdma_ = std::make_unique<transport::RdmaLine>(*board_.completions_, nic, gid, line_options(),
                                                  partition);
    terms_.end = rdma_->end();
  }

  void join(protocol::RdmaEnd other, std::function<void()> next) {
    other.traffic_class = *around_.settings.rdma_traffic_class;
    other.service_level = *around_.settings.rdma_service_level;
    rdma_->join(other, then(std::move(next)));
  }

  /// Neighbouring ranks take different NICs.
  void pick(const LineTerms& offer) {
    with_rdma([&] {
      const unsigned turn = around_.seating.position_of(board_.rank_);
      const auto ways = transport::rdma::pair_nics(around_.ports.fabric->describe(), offer.nics,
                                                   around_.seating.position_of(peer_));
      std::size_t nic = turn % ways.size();
      while (ways[nic].empty()) nic = (nic + 1) % ways.size();
      terms_.nic = ways[nic][0].remote_nic;
      terms_.gid = ways[nic][0].remote_gid;
      make_pair(nic, ways[nic][0].local_gid, {});
    });
    say();
    end_tls();
  }

  void follow(const LineTerms& choice) {
    end_tls();
    const bool is_joining = with_rdma([&] {
      make_pair(choice.nic, choice.gid, choice.end.partition);
      const auto probe = rdma_->probe_place();
      terms_.probe_address = probe.address;
      terms_.probe_key = probe.key;
      join(choice.end, [this] { say(); });
    });
    if (transport_ == Transport::shm)
      memory_ = transport::make_line_memory(around_.seating.message_bytes());
    if (!is_joining) say(memory_.get());
  }

  void try_out(const LineTerms& theirs) {
    memory_ = talk_->take_descriptor();
    const auto conclude = [this] {
      say();
      open();
    };
    const transport::rdma::QueuePair::Place place{theirs.probe_address, theirs.probe_key};
    const auto probe = [=, this] {
      if (!with_rdma([&] { rdma_->probe(place, then(conclude)); })) conclude();
    };
    if (!with_rdma([&] { join(theirs.end, probe); })) conclude();
  }

  void open() {
    if (!tries_rdma() && around_.settings.transport == Transport::rdma)
      fail(ErrorCode::unsupported, "RDMA cannot be used: {}", terms_.no_rdma);
    transport::Channel channel = std::exchange(talk_, {})->release();
    if (tries_rdma()) {
      rdma_->start(std::move(channel));
      line_ = std::move(rdma_);
    } else if (transport_ == Transport::shm) {
      line_ = make_shm_line(around_.loop, std::move(channel), std::exchange(memory_, {}),
                            is_dialer(), line_options());
    } else {
      rdma_.reset();
      line_ = make_stream_line(around_.loop, std::move(channel), line_options());
    }
    note_path();
    board_.on_wake_();
  }

  void note_path() {
    Path path{fmt::format("rank {}", peer_), transport_, "it was asked for"};
    if (around_.settings.transport == Transport::automatic) {
      path.reason = transport_ == Transport::shm ? "it is on this machine" : "both have RDMA";
      if (transport_ != Transport::shm && !tries_rdma()) {
        std::string why = terms_.no_rdma.empty() ? around_.ports.obstacle : terms_.no_rdma;
        if (why.empty()) why = "it has no RDMA";
        path = {path.node, Transport::tcp, "it is on another machine, and " + why};
        // A machine that has no such hardware is not at fault.
        if (transport::rdma::kernel_has_devices() && *around_.settings.rdma_devices != "off" &&
            !*around_.settings.tls_data && !std::exchange(board_.has_warned_, true))
          log::warning("using tcp, not RDMA, for {}: {}", path.node, why);
      }
    }
    log::info("using {} for {}: {}", to_string(path.transport), path.node, path.reason);
    board_.paths_[peer_] = std::move(path);
  }

  Switchboard& board_;
  const Surroundings& around_;
  const unsigned peer_;
  const Transport transport_;
  LineTerms terms_;
  std::shared_ptr<Talk> talk_;
  bool has_heard_ = false;
  Descriptor memory_;
  std::unique_ptr<transport::RdmaLine> rdma_;
  std::function<void()> next_;
  transport::Loop::Chore resume_{around_.loop, [this] {
                                   if (talk_) guarded(std::exchange(next_, nullptr));
                                 }};
  std::unique_ptr<transport::Line> line_;
  std::optional<Error> failure_;
};

Switchboard::Switchboard(const Surroundings& surroundings, std::function<void()> on_wake)
    : around_(surroundings),
      on_wake_(std::move(on_wake)),
      rank_(*around_.settings.rank),
      is_gone_(around_.seating.size()) {}

Switchboard::~Switchboard() = default;

Switchboard::Setup& Switchboard::setup(unsigned peer, unsigned lane) {
  std::unique_ptr<Setup>& known = setups_[{peer, lane}];
  if (!known) known = std::make_unique<Setup>(*this, peer, lane);
  return *known;
}

transport::Line* Switchboard::line(unsigned peer, unsigned lane) {
  return setup(peer, lane).line();
}

void Switchboard::answer(std::shared_ptr<Talk> talk, const LineTerms& terms) {
  if (terms.rank > rank_ && terms.rank < is_gone_.size() && terms.lane < kLanes)
    setup(terms.rank, terms.lane).answer(std::move(talk), terms);
}

void Switchboard::forget(unsigned peer) {
  if (peer < is_gone_.size()) is_gone_[peer] = true;
}

void Switchboard::close() { setups_.clear(); }

std::vector<Path> Switchboard::paths() const {
  std::vector<Path> paths;
  paths.reserve(paths_.size());
  for (const auto& [peer, path] : paths_) paths.push_back(path);
  return paths;
}

}  // namespace farspan::collective
