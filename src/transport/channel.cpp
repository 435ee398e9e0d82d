#include "transport/channel.hpp"

#include <sys/mman.h>
#include <unistd.h>

#include "base/fail.hpp"
#include "base/pages.hpp"
#include "protocol/wire.hpp"
#include "transport/dpdk/pipe.hpp"

namespace farspan::transport {
namespace {

/// The most ciphertext that waits in each direction, and the most during a handshake.
constexpr std::size_t kCipherBytes = 128_KiB;
constexpr std::size_t kHandshakeBytes = 2_KiB;

// Without privileges, the kernel cannot fault in the pages of a mapping, and a call that meets one
// moves nothing. These two then go through a buffer, so that it is this thread that touches them.

/// Zero if they begin in what is not mapped or not permitted. `advice` populates for reading or for
/// writing, and gives EFAULT for a mapping's absent page. So it does past the end of a mapped file,
/// where the copy raises SIGBUS as any other would.
std::size_t size_of_detour(std::span<iovec> parts, int advice) {
  std::size_t size = 0;
  for (const iovec& part : parts) {
    const std::size_t taken = std::min<std::size_t>(part.iov_len, 64_KiB - size);
    if (taken == 0) continue;
    const std::size_t lead = reinterpret_cast<std::uintptr_t>(part.iov_base) % getpagesize();
    if (part.iov_base == nullptr ||
        (madvise(static_cast<std::byte*>(part.iov_base) - lead, lead + taken, advice) != 0 &&
         errno != EFAULT)) {
      return 0;
    }
    size += taken;
  }
  return size;
}

ssize_t send_from_copy(int socket, std::span<iovec> parts, int flags, int descriptor) {
  std::vector<std::byte> copy(size_of_detour(parts, kPopulateRead));
  if (copy.empty()) return -EFAULT;
  std::size_t at = 0;
  for (const iovec& part : parts) {
    const std::size_t size = std::min(part.iov_len, copy.size() - at);
    std::copy_n(static_cast<const std::byte*>(part.iov_base), size, copy.data() + at);
    at += size;
  }
  iovec whole{copy.data(), copy.size()};
  return send_some(socket, {&whole, 1}, flags, descriptor);
}

ssize_t receive_by_copy(int socket, std::span<iovec> parts, std::deque<Descriptor>* descriptors) {
  std::vector<std::byte> copy(size_of_detour(parts, kPopulateWrite));
  if (copy.empty()) return -EFAULT;
  iovec whole{copy.data(), copy.size()};
  const ssize_t got = receive_some(socket, {&whole, 1}, descriptors);
  std::span<const std::byte> rest(copy.data(), std::max<ssize_t>(got, 0));
  for (const iovec& part : parts) {
    const std::size_t size = std::min(part.iov_len, rest.size());
    std::copy_n(rest.data(), size, static_cast<std::byte*>(part.iov_base));
    rest = rest.subspan(size);
  }
  return got;
}

}  // namespace

void Channel::DeletePipe::operator()(dpdk::Pipe* pipe) const { delete pipe; }

void Channel::watch(Loop& loop, std::uint32_t events, Loop::Watcher& watcher) {
  if (pipe_) return pipe_->watch(events, &watcher);
  events != 0 ? loop.watch(fd(), events, watcher) : loop.unwatch(fd());
}

void Channel::close(Loop& loop) {
  pipe_.reset();
  loop.unwatch(fd());
  *this = {};
}

void Channel::start_pipe(OwnedPipe pipe) {
  pipe->hold_lifeline(fd());
  pipe_ = std::move(pipe);
}

ssize_t Channel::put(std::span<iovec> parts, int flags, int descriptor) {
  if (pipe_) return pipe_->send(parts, (flags & MSG_MORE) != 0);
  const ssize_t sent = send_some(fd(), parts, flags, descriptor);
  return sent != -EFAULT ? sent : send_from_copy(fd(), parts, flags, descriptor);
}

ssize_t Channel::get(std::span<iovec> parts, std::deque<Descriptor>* descriptors) {
  if (pipe_) return pipe_->receive(parts);
  const ssize_t got = receive_some(fd(), parts, descriptors);
  return got != -EFAULT ? got : receive_by_copy(fd(), parts, descriptors);
}

ssize_t Channel::send_file(int file, off_t offset, std::size_t size) {
  return pipe_ ? pipe_->send_file(file, offset, size)
               : transport::send_file(fd(), file, offset, size);
}

void Channel::end_tls() {
  if (!tls_->input.empty()) fail(ErrorCode::protocol, "the peer did not wait for TLS to end");
  tls_.reset();
  may_have_input_ = false;
}

ssize_t Channel::send(std::span<iovec> parts, int flags, int descriptor) {
  if (!tls_) return put(parts, flags, descriptor);
  std::size_t taken = 0;
  std::size_t within = 0;
  while (true) {
    if (const ssize_t result = flush(); result < 0) return result;
    if (parts.empty() || (has_output() && tls_->is_established()))
      return static_cast<ssize_t>(taken);
    while (!parts.empty() && tls_->output.size() < kCipherBytes) {
      const std::size_t size = std::min(parts.front().iov_len - within, kCipherBytes);
      tls_->write({static_cast<const std::byte*>(parts.front().iov_base) + within, size});
      taken += size;
      if ((within += size) != parts.front().iov_len) continue;
      parts = parts.subspan(1);
      within = 0;
    }
  }
}

ssize_t Channel::flush() {
  if (!has_output()) return 0;
  iovec part{const_cast<std::byte*>(tls_->output.data()), tls_->output.size()};
  const ssize_t sent = put({&part, 1});
  if (sent > 0) tls_->output.consume(sent);
  return sent;
}

ssize_t Channel::receive(std::span<iovec> parts, std::deque<Descriptor>* descriptors) {
  if (!tls_) return get(parts, descriptors);
  std::size_t filled = 0;
  may_have_input_ = false;
  for (const iovec& part : parts) {
    std::span rest(static_cast<std::byte*>(part.iov_base), part.iov_len);
    while (true) {
      std::size_t got = 0;
      try {
        got = tls_->read(rest);
      } catch (const Error&) {
        flush();  // Its alert tells the peer.
        throw;
      }
      filled += got;
      if ((rest = rest.subspan(got)).empty()) break;
      const std::size_t most = tls_->is_established() ? kCipherBytes : kHandshakeBytes;
      const std::size_t size = std::min(most, rest.size() + kHandshakeBytes);
      iovec room{tls_->input.room(size), size};
      const ssize_t arrived = get({&room, 1});
      if (arrived <= 0) return filled != 0 ? static_cast<ssize_t>(filled) : arrived;
      if (!std::exchange(has_heard_, true))
        is_peer_plain_ = *static_cast<std::uint8_t*>(room.iov_base) == (protocol::kMagic & 0xFFU);
      tls_->input.commit(arrived);
    }
  }
  may_have_input_ = true;
  return static_cast<ssize_t>(filled);
}

}  // namespace farspan::transport
