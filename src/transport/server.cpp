#include "transport/server.hpp"

#include <unistd.h>

#include "base/fail.hpp"
#include "base/log.hpp"
#include "base/system.hpp"
#include "base/units.hpp"
#include "transport/socket.hpp"

namespace farspan::transport {
namespace {

/// Connections that have yet to say who they are.
constexpr std::size_t kMostStrangers = 1024;

bool is_own_process(int socket) {
  ucred peer{};
  socklen_t size = sizeof peer;
  return getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &peer, &size) == 0 && peer.pid == getpid();
}

}  // namespace

class Server::Listener final : Loop::Watcher {
 public:
  Listener(Server& server, Loop& loop, Descriptor socket)
      : server_(server), loop_(loop), socket_(std::move(socket)) {}
  ~Listener() { loop_.unwatch(socket_.get()); }

  void resume() {
    try {
      loop_.watch(socket_.get(), EPOLLIN, *this);
    } catch (const Error& error) {
      pause(error.what());
    }
  }

 private:
  void on_ready(std::uint32_t /*events*/) override {
    SocketAddress peer{.size = sizeof(sockaddr_storage)};
    Descriptor socket(accept4(socket_.get(), reinterpret_cast<sockaddr*>(&peer.storage), &peer.size,
                              SOCK_NONBLOCK | SOCK_CLOEXEC));
    if (!socket) {
      if (errno == EMFILE || errno == ENFILE || errno == ENOMEM || errno == ENOBUFS) {
        pause(errno_text());
      }
      return;
    }
    has_warned_ = false;
    if (peer.is_unix() && server_.options_.own_process_only && !is_own_process(socket.get())) {
      return;
    }
    tune_socket(socket.get(), peer, {});
    server_.adopt(std::move(socket), peer.is_unix());
  }

  /// The connection stays in the backlog, so going on would spin.
  void pause(std::string_view cause) {
    if (!std::exchange(has_warned_, true)) log::warning("cannot accept connections: {}", cause);
    loop_.unwatch(socket_.get());
    retry_.fire_by(Clock::now() + 100ms);
  }

  Server& server_;
  Loop& loop_;
  const Descriptor socket_;
  Loop::Timer retry_{loop_, [this] { resume(); }};
  bool has_warned_ = false;
};

Server::Server(Options options, std::vector<Descriptor> listeners, HandlerFactory make_handler)
    : options_(std::move(options)),
      make_handler_(std::move(make_handler)),
      most_strangers_(std::max<std::size_t>(
          std::min<std::size_t>(kMostStrangers, descriptor_limit() / 4) / options_.threads, 8)) {
  for (unsigned i = 0; i < options_.threads; ++i) threads_.emplace_back(options_.spin);
  Loop& first = threads_.front().loop;
  for (Descriptor& socket : listeners) listeners_.emplace_back(*this, first, std::move(socket));
}

void Server::start() {
  threads_.front().loop.post([this] {
    for (Listener& listener : listeners_) listener.resume();
  });
}

Server::~Server() { stop(); }

void Server::stop() {
  for (Thread& thread : threads_) thread.loop.stop();
  listeners_.clear();
  for (Thread& thread : threads_) thread.connections.clear();
}

void Server::Thread::sweep() {
  for (const auto& [key, connection] : connections) connection->sweep();
  if (!connections.empty()) sweeper.fire_by(Clock::now() + Connection::kSweepPeriod);
}

/// The oldest goes rather than the newest, so that those who say nothing cannot keep others out.
void Server::Thread::bound_strangers(std::size_t most) {
  if (strangers.size() <= most) return;
  std::erase_if(strangers, [](const std::weak_ptr<Connection>& each) {
    const auto connection = each.lock();
    return !connection || !connection->is_stranger();
  });
  for (; strangers.size() > most; strangers.pop_front())
    strangers.front().lock()->turn_away("too many have yet to say hello");
}

void Server::adopt(Descriptor socket, bool is_unix) {
  // In rotation rather than by count, so that a client's connections, which come together, land on
  // different threads however many idle ones each has.
  Thread& thread = threads_[accepted_++ % threads_.size()];
  thread.loop.post([this, &thread, is_unix,
                    held = std::make_shared<Descriptor>(std::move(socket))] {
    const auto forget = [&thread](Connection& ended) {
      thread.loop.post([&thread, key = &ended] { thread.connections.erase(key); });
    };
    try {
      auto connection =
          std::make_shared<Connection>(Connection::Surroundings{thread.loop, options_.identity,
                                                                uplink_, thread.shares, refusals_},
                                       std::move(*held), is_unix, make_handler_(), forget);
      thread.connections.emplace(connection.get(), connection);
      thread.strangers.push_back(connection);
      thread.bound_strangers(most_strangers_);
      thread.sweeper.fire_by(Clock::now() + Connection::kSweepPeriod);
    } catch (const std::exception& error) {
      log::warning("cannot take a connection: {}", error.what());
    }
  });
}

}  // namespace farspan::transport
