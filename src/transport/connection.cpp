#include "transport/connection.hpp"

#include <unistd.h>

#include "base/fail.hpp"
#include "base/log.hpp"
#include "base/units.hpp"
#include "protocol/encoding.hpp"
#include "transport/dpdk/pipe.hpp"

namespace farspan::transport {
namespace {

using protocol::Header;
using protocol::Type;
using Way = Uplink::Way;

/// Replies are gathered up to this size, so that the client starts on the first of a long batch
/// while the rest are being made.
constexpr std::size_t kBatchBytes = 64_KiB;
constexpr std::size_t kMaxReadBytes = 256_KiB;

/// Polling a socket contends for its lock with the sender, which pays only for small requests.
constexpr std::uint16_t kSmallBlocks = 2;

/// They are counted in sweeps, so that a time in which this process stood still does not count.
constexpr Duration kLongestHello = 10s;
constexpr Duration kLongestFrame = 60s;
/// Before its hello has been accepted, a connection is ended at this refusal.
constexpr unsigned kMostEarlyRefusals = 4;

/// Ends a connection. It is not an Error, so that handlers cannot mistake it for a refusal.
struct Broken : std::exception {};

}  // namespace

Connection::Connection(const Surroundings& surroundings, Descriptor socket, bool is_unix,
                       std::unique_ptr<Handler> handler, std::function<void(Connection&)> on_end)
    : surroundings_(surroundings),
      loop_(surroundings.loop),
      socket_(std::move(socket)),
      is_unix_(is_unix),
      identity_(surroundings.identity),
      handler_(std::move(handler)),
      on_end_(std::move(on_end)) {
  loop_.watch(socket_.fd(), EPOLLIN, *this);
}

void Connection::start_pacing(const Sharer& sharer) {
  pacer_.emplace(loop_, surroundings_.uplink, is_unix_ ? -1 : socket_.fd(), surroundings_.thread,
                 sharer, [this] { advance(true); });
  pacer_->begin_turn();
}

void Connection::on_ready(std::uint32_t events) { advance((events & ~EPOLLOUT) != 0); }

bool Connection::try_receive() { return advance(true); }

/// Returns whether anything arrived.
bool Connection::advance(bool readable) {
  if (!socket_) return false;
  std::size_t moved = 0;
  try {
    if (pacer_) pacer_->begin_turn();
    const auto has_room = [this] { return owed_bytes_ < kMaxOwedBytes; };
    bool drained = flush();
    while (drained) {
      while (drained && has_room() && handle_next()) {
        if (std::exchange(has_worked_, false) || output_.size() >= kBatchBytes || !inserts_.empty())
          drained = flush();
      }
      drained = drained && flush();
      if (!drained || !has_room() || !readable || moved >= kTurnBytes) break;
      const std::size_t got = receive();
      readable = got != 0 && got >= std::min(read_size_, kBatchBytes);
      moved += got;
    }
    handler_->on_lull();
    std::uint32_t events = drained ? EPOLLIN : EPOLLOUT;
    if ((drained && !has_room()) || (pacer_ && pacer_->is_paused())) events = 0;
    if (events == EPOLLIN && socket_.may_have_input()) receiver_.schedule();
    if (std::exchange(events_, events) != events) socket_.watch(loop_, events, *this);
  } catch (const Broken&) {
    end();
  } catch (const std::exception& error) {
    turn_away(error.what());
  }
  return moved != 0;
}

void Connection::sweep() {
  if (!socket_) return;
  if (greeted_ && handler_->is_revoked()) return end();
  const bool is_amid_frame = events_ == EPOLLIN && !input_.empty();
  stalled_sweeps_ = !greeted_ || is_amid_frame ? stalled_sweeps_ + 1 : 0;
  const Duration limit = greeted_ ? kLongestFrame : kLongestHello;
  if (stalled_sweeps_ <= limit / kSweepPeriod) return;
  turn_away(fmt::format("its {} has taken over {}", greeted_ ? "request" : "hello",
                        format_duration(limit)));
}

/// A flood of strangers must not flood the log.
void Connection::turn_away(std::string_view cause) {
  const std::uint64_t count = greeted_ ? 0 : ++surroundings_.refusals;
  if (count <= 16 || std::has_single_bit(count)) {
    SocketAddress peer{.size = sizeof(sockaddr_storage)};
    const bool is_known =
        getpeername(socket_.fd(), reinterpret_cast<sockaddr*>(&peer.storage), &peer.size) == 0;
    log::warning("closing a connection{}: {}{}",
                 is_known && !is_unix_ ? " from " + peer.numeric().text() : "", cause,
                 count < 16 ? "" : fmt::format(" ({} have been turned away)", count));
  }
  end();
}

/// Returns whether the first byte has come.
bool Connection::detect_tls() {
  std::byte first{};
  const ssize_t got = recv(socket_.fd(), &first, 1, MSG_PEEK);
  if (got < 0 && (errno == EAGAIN || errno == EINTR)) return false;
  if (got == 1 && Tls::begins_with(first))
    socket_.start_tls(std::make_unique<Tls>(*identity_.secret));
  return has_spoken_ = true;
}

std::size_t Connection::receive() {
  if (!has_spoken_ && identity_.secret != nullptr && !detect_tls()) return 0;
  std::size_t size = read_size_;
  bool is_large = false;
  if (Header header; input_.size() >= sizeof header) {
    // Stop just after a large frame, so that the next one starts at the front of the buffer.
    std::memcpy(&header, input_.data(), sizeof header);
    is_large = header.payload_bytes >= kBatchBytes;
    if (is_large)
      size = std::min(2 * sizeof header + header.payload_bytes - input_.size(), kTurnBytes);
  }
  if (pacer_) size = pacer_->admit_input(size, is_large);
  if (size == 0) return 0;
  iovec part{input_.room(size), size};
  const std::size_t got = charge(Way::in, socket_.receive({&part, 1}));
  input_.commit(got);
  // Idle and control connections keep a small buffer.
  if (got == size && greeted_) read_size_ = std::min(2 * read_size_, kMaxReadBytes);
  return got;
}

bool Connection::handle_next() {
  Header request;
  if (input_.size() < sizeof request) return false;
  std::memcpy(&request, input_.data(), sizeof request);
  const std::uint32_t limit = max_payload_bytes(greeted_ ? request.type : Type::hello);
  std::string fault;
  if (request.magic != protocol::kMagic) {
    fault = "this is not a Farspan request";
  } else if (request.payload_bytes > limit) {
    fault =
        fmt::format("a request of {} bytes is over the limit of {}", request.payload_bytes, limit);
  }
  if (!fault.empty()) {
    // There is no telling where the next frame starts.
    refuse(request, make_error(ErrorCode::protocol, "node {}: {}", identity_.name, fault));
    flush();
    fail(ErrorCode::protocol, "{}", fault);
  }
  if (input_.size() - sizeof request < request.payload_bytes) return false;
  // A caller that has a new token by now comes back with it, and repeats the request.
  if (greeted_ && handler_->is_revoked()) throw Broken();
  const std::size_t frame_bytes = sizeof request + request.payload_bytes;
  if (Header next; greeted_ && input_.size() >= frame_bytes + sizeof next) {
    std::memcpy(&next, input_.data() + frame_bytes, sizeof next);
    handler_->expect(next);
  }
  try {
    handle(request, {input_.data() + sizeof request, request.payload_bytes});
  } catch (const Error& error) {
    refuse(request, error);
    if (!greeted_ &&
        (error.code() == ErrorCode::denied || ++early_refusals_ == kMostEarlyRefusals)) {
      flush();
      throw;
    }
  }
  input_.consume(frame_bytes);
  if (greeted_) stalled_sweeps_ = 0;
  if (leaves_tls_ && !input_.empty()) fail(ErrorCode::protocol, "it did not wait for TLS to end");
  if (next_pipe_ && !input_.empty()) fail(ErrorCode::protocol, "it did not wait for its pipe");
  if (request.blocks != 0 && events_ != 0)
    loop_.expect_input(request.blocks <= kSmallBlocks ? socket_.fd() : -1, true);
  return true;
}

void Connection::handle(const Header& request, Bytes payload) {
  if (request.type == Type::hello) return greet(request, payload);
  if (!greeted_)
    fail(ErrorCode::protocol, "node {}: the first request must be hello", identity_.name);
  if (request.type == Type::ping) return reply(request);
  handler_->on_request(*this, request, payload);
}

void Connection::greet(const Header& request, Bytes payload) {
  const auto hello = protocol::decode<protocol::Hello>(text_of(payload));
  const std::uint32_t version = std::min(hello.version, protocol::kWireVersion);
  if (version < std::max(hello.oldest_version, protocol::kOldestWireVersion)) {
    fail(ErrorCode::unsupported,
         "node {} speaks wire versions {} to {} and the caller {} to {}; upgrade the older one",
         identity_.name, protocol::kOldestWireVersion, protocol::kWireVersion, hello.oldest_version,
         hello.version);
  }
  const Tls* tls = socket_.tls();
  if (!greeted_ && identity_.secret != nullptr && tls == nullptr) {
    fail(ErrorCode::denied,
         "node {} takes only callers with a token or its secret; give --token-file, or as a node "
         "or the administrator --secret-file",
         identity_.name);
  }
  if (tls != nullptr && hello.is_local != is_unix_)
    fail(ErrorCode::denied, "node {} has been reached through a relay on its Unix socket's name",
         identity_.name);
  if (hello.node != 0 && hello.node != identity_.node) {
    fail(ErrorCode::lost, "node {} has restarted, and a node comes back empty", identity_.name);
  }
  // A node may ask anything, so nobody must be able to take over its connection.
  const bool keeps_tls =
      tls != nullptr && !is_unix_ &&
      (hello.keeps_tls || identity_.keeps_tls || tls->identity().role == protocol::Role::node);
  const bool leaves_tls = !greeted_ && tls != nullptr && !keeps_tls;
  if (!greeted_ && tls != nullptr) {
    with_context([&] { return "node " + identity_.name; },
                 [&] { handler_->admit(tls->identity()); });
  }
  protocol::Hello answer{version, version, {}, identity_.node, false, keeps_tls};
  if (!greeted_ && !is_unix_ && hello.pipe.id != 0 && identity_.station != nullptr) {
    answer.pipe = dpdk::offer_pipe(*identity_.station);
    next_pipe_.reset(new dpdk::Pipe(*identity_.station, loop_, answer.pipe, hello.pipe, false));
  }
  greeted_ = true;
  leaves_tls_ = leaves_tls;
  if (hello.yields) yield_to_other_traffic(socket_.fd());
  reply(request, bytes_of(encode(answer)));
}

void Connection::write_header(Header header, std::uint8_t status, std::size_t payload_bytes) {
  header.magic = protocol::kMagic;
  header.status = status;
  header.payload_bytes = payload_bytes;
  if (socket_.pipe() != nullptr && socket_.tls() == nullptr) {
    const bool is_read = header.type == Type::read && status == 0;
    const std::size_t cargo = is_read && (header.flags & protocol::kAsCargo) != 0
                                  ? std::min(header.blocks * codec::kBlockBytes, payload_bytes)
                                  : 0;
    socket_.pipe()->announce(sizeof header + payload_bytes - cargo, cargo);
  }
  output_.append(std::as_bytes(std::span(&header, 1)));
}

void Connection::reply(const Header& request, Bytes payload) {
  write_header(request, 0, payload.size());
  output_.append(payload);
}

void Connection::refuse(const Header& request, const Error& error) {
  const Bytes message = bytes_of(error.what());
  write_header(request, static_cast<std::uint8_t>(error.code()), message.size());
  output_.append(message);
}

std::byte* Connection::reply_room(std::size_t size) {
  return output_.room(sizeof(Header) + size) + sizeof(Header);
}

void Connection::reply_from_room(const Header& request, std::size_t size) {
  write_header(request, 0, size);
  output_.commit(size);
}

void Connection::reply_from_room(const Header& request, std::size_t size, const SharedFile& file,
                                 std::span<const FileRange> ranges) {
  std::size_t payload_bytes = size;
  for (const FileRange& range : ranges) payload_bytes += range.bytes;
  write_header(request, 0, payload_bytes);
  output_.commit(size);
  for (const auto& [offset, bytes] : ranges) {
    if (socket_.tls() == nullptr) {
      inserts_.push_back({output_sent_ + output_.size(), file, offset, bytes});
    } else if (pread(file.fd, output_.room(bytes), bytes, static_cast<off_t>(offset)) ==
               static_cast<ssize_t>(bytes)) {
      output_.commit(bytes);
    } else {
      throw Broken();
    }
  }
}

void Connection::reply_with_descriptor(const Header& request, Bytes payload, SharedFile file) {
  inserts_.push_back({output_sent_ + output_.size(), std::move(file)});
  reply(request, payload);
}

Connection::Deferred Connection::defer(const Header& request, std::size_t bytes) {
  owed_bytes_ += bytes;
  const auto later = [&loop = loop_, self = weak_from_this(), bytes](auto answer) {
    loop.post([self, bytes, answer = std::move(answer)] {
      const auto connection = self.lock();
      if (!connection || !connection->socket_) return;
      connection->owed_bytes_ -= bytes;
      answer(*connection);
      connection->advance(false);
    });
  };
  return {[later, request](std::string payload) {
            later([request, payload = std::move(payload)](Connection& connection) {
              connection.reply(request, bytes_of(payload));
            });
          },
          [later, request](const Error& error) {
            later([request, error](Connection& connection) { connection.refuse(request, error); });
          }};
}

/// Returns whether everything has been sent.
bool Connection::flush() {
  while (!output_.empty() || !inserts_.empty()) {
    Insert* next = inserts_.empty() ? nullptr : &inserts_.front();
    const bool is_due = next != nullptr && next->position == output_sent_;
    const bool is_file = is_due && next->bytes != 0;
    const std::size_t stop = is_due ? 1 : 0;
    const bool is_last = inserts_.size() <= stop;
    std::size_t size = is_last ? output_.size() : inserts_[stop].position - output_sent_;
    size = admit(Way::out, is_file ? next->bytes : size);
    if (size == 0) return false;
    std::size_t sent = 0;
    if (is_file) {
      sent = charge(Way::out,
                    socket_.send_file(next->file.fd, static_cast<off_t>(next->offset), size));
      next->offset += sent;
      if ((next->bytes -= sent) == 0) inserts_.pop_front();
    } else {
      iovec part{const_cast<std::byte*>(output_.data()), size};
      sent = charge(Way::out,
                    socket_.send({&part, 1}, is_last ? 0 : MSG_MORE, is_due ? next->file.fd : -1));
      output_.consume(sent);
      output_sent_ += sent;
      if (is_due && sent != 0) inserts_.pop_front();
    }
    if (sent < size) return false;
  }
  if (socket_.tls() != nullptr) {
    if (const ssize_t result = socket_.flush(); result < 0) charge(Way::out, result);
    if (socket_.has_output()) return false;
    if (std::exchange(leaves_tls_, false)) socket_.end_tls();
  }
  if (next_pipe_) {
    socket_.start_pipe(std::move(next_pipe_));
    socket_.watch(loop_, events_, *this);
  }
  return true;
}

/// Passes on a count of bytes, and ends the connection for a negated errno.
std::size_t Connection::charge(Way way, ssize_t result) {
  if (result == -ECONNRESET || result == -EPIPE) handler_->on_hang_up();
  if (result < 0) throw Broken();
  if (pacer_) pacer_->charge(way, result);
  return result;
}

void Connection::end() {
  next_pipe_.reset();
  socket_.close(loop_);
  on_end_(*this);
}

}  // namespace farspan::transport
