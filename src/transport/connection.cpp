#include "transport/connection.hpp"

#include "base/fail.hpp"
#include "base/log.hpp"
#include "protocol/encoding.hpp"
#include "transport/socket.hpp"

namespace farspan::transport {
namespace {

using protocol::Header;
using protocol::Type;

/// Replies are gathered up to this size, so that the client starts on the first of a long batch
/// while the rest are being made.
constexpr std::size_t kBatchBytes = 64_KiB;
constexpr std::size_t kMaxReadBytes = 256_KiB;

/// Polling a socket contends for its lock with the sender, which pays only for small requests.
constexpr std::uint16_t kSmallBlocks = 2;

/// Ends a connection. It is not an Error, so that handlers cannot mistake it for a refusal.
struct Broken : std::exception {};

}  // namespace

Connection::Connection(Loop& loop, Descriptor socket, bool is_unix, const Identity& identity,
                       std::unique_ptr<Handler> handler, std::function<void(Connection&)> on_end)
    : loop_(loop),
      socket_(std::move(socket)),
      is_unix_(is_unix),
      identity_(identity),
      handler_(std::move(handler)),
      on_end_(std::move(on_end)) {
  loop_.watch(socket_.get(), EPOLLIN, *this);
}

void Connection::on_ready(std::uint32_t events) { advance((events & ~EPOLLOUT) != 0); }

bool Connection::try_receive() { return advance(true); }

/// Returns whether anything arrived.
bool Connection::advance(bool readable) {
  std::size_t moved = 0;
  try {
    const auto has_room = [this] { return owed_bytes_ < kMaxOwedBytes; };
    bool drained = events_ != EPOLLOUT || flush();
    while (drained) {
      while (drained && has_room() && handle_next()) {
        if (output_.size() >= kBatchBytes || !inserts_.empty()) drained = flush();
      }
      drained = drained && flush();
      if (!drained || !has_room() || !readable || moved >= kTurnBytes) break;
      const std::size_t got = receive();
      readable = got != 0 && got >= std::min(read_size_, kBatchBytes);
      moved += got;
    }
    handler_->on_lull();
    std::uint32_t events = drained ? EPOLLIN : EPOLLOUT;
    if (drained && !has_room()) events = 0;
    if (std::exchange(events_, events) != events) {
      events != 0 ? loop_.watch(socket_.get(), events, *this) : loop_.unwatch(socket_.get());
    }
  } catch (const Broken&) {
    end();
  } catch (const std::exception& error) {
    log::warning("closing a connection: {}", error.what());
    end();
  }
  return moved != 0;
}

std::size_t Connection::receive() {
  std::size_t size = read_size_;
  if (Header header; input_.size() >= sizeof header) {
    // Stop just after a large frame, so that the next one starts at the front of the buffer.
    std::memcpy(&header, input_.data(), sizeof header);
    if (header.payload_bytes >= kBatchBytes) {
      size = std::min(2 * sizeof header + header.payload_bytes - input_.size(), kTurnBytes);
    }
  }
  iovec part{input_.room(size), size};
  const std::size_t got = check(receive_some(socket_.get(), {&part, 1}));
  input_.commit(got);
  // Idle and control connections keep a small buffer.
  if (got == size) read_size_ = std::min(2 * read_size_, kMaxReadBytes);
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
  const std::size_t frame_bytes = sizeof request + request.payload_bytes;
  if (Header next; greeted_ && input_.size() >= frame_bytes + sizeof next) {
    std::memcpy(&next, input_.data() + frame_bytes, sizeof next);
    handler_->expect(next);
  }
  try {
    handle(request, {input_.data() + sizeof request, request.payload_bytes});
  } catch (const Error& error) {
    refuse(request, error);
  }
  input_.consume(frame_bytes);
  if (request.blocks != 0 && events_ != 0)
    loop_.expect_input(request.blocks <= kSmallBlocks ? socket_.get() : -1, true);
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
  if (hello.node != 0 && hello.node != identity_.node) {
    fail(ErrorCode::lost, "node {} has restarted, and a node comes back empty", identity_.name);
  }
  greeted_ = true;
  if (hello.yields) yield_to_other_traffic(socket_.get());
  reply(request, bytes_of(encode(protocol::Hello{version, version, {}, identity_.node})));
}

void Connection::write_header(Header header, std::uint8_t status, std::size_t payload_bytes) {
  header.magic = protocol::kMagic;
  header.status = status;
  header.payload_bytes = payload_bytes;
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
  for (const auto& [offset, bytes] : ranges)
    inserts_.push_back({output_sent_ + output_.size(), file, offset, bytes});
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
    if (is_due && next->bytes != 0) {
      const std::size_t sent = check(
          send_file(socket_.get(), next->file.fd, static_cast<off_t>(next->offset), next->bytes));
      next->offset += sent;
      next->bytes -= sent;
      if (next->bytes != 0) return false;
      inserts_.pop_front();
      continue;
    }
    const std::size_t stop = is_due ? 1 : 0;
    const bool is_last = inserts_.size() <= stop;
    const std::size_t size = is_last ? output_.size() : inserts_[stop].position - output_sent_;
    iovec part{const_cast<std::byte*>(output_.data()), size};
    const std::size_t sent = check(
        send_some(socket_.get(), {&part, 1}, is_last ? 0 : MSG_MORE, is_due ? next->file.fd : -1));
    output_.consume(sent);
    output_sent_ += sent;
    if (is_due && sent != 0) inserts_.pop_front();
    if (sent < size) return false;
  }
  return true;
}

std::size_t Connection::check(ssize_t result) {
  if (result >= 0) return result;
  if (result == -ECONNRESET || result == -EPIPE) handler_->on_hang_up();
  throw Broken();
}

void Connection::end() {
  loop_.unwatch(socket_.get());
  socket_.reset();
  on_end_(*this);
}

}  // namespace farspan::transport
