#pragma once

#include <sys/uio.h>

#include <deque>
#include <span>

#include "base/descriptor.hpp"
#include "transport/address.hpp"

/// Non-blocking stream sockets. The calls that move bytes return how many, 0 if the socket is not
/// ready, or a negated errno. The end of the stream is -ECONNRESET.
namespace farspan::transport {

Descriptor open_socket(const SocketAddress& address);

/// Sets up a socket that carries frames to `address`. A TCP connection whose data goes
/// unacknowledged for `give_up_after` breaks; with zero, the kernel's much longer limit applies.
void tune_socket(int socket, const SocketAddress& address, Duration give_up_after);

/// Marks a TCP socket's packets as background traffic, which NICs and switches send last.
void yield_to_other_traffic(int socket);

/// Keeps what a TCP peer has on its way to `widths` times what `rate` bytes a second need, and
/// `queue` longer. The kernel forgets it whenever it tunes the socket's buffer.
void narrow_window(int socket, double rate, Duration queue, unsigned widths);
void widen_window(int socket);

/// Empty if it cannot listen there, and then errno says why.
Descriptor try_to_listen(const SocketAddress& address);
/// Throws, with the likely fix, if the address is taken or is not this machine's.
Descriptor listen_on(const SocketAddress& address);

/// Sends `descriptor` along with the first byte, unless it is -1.
ssize_t send_some(int socket, std::span<iovec> parts, int flags = 0, int descriptor = -1);

ssize_t send_file(int socket, int file, off_t offset, std::size_t size);

/// Descriptors that arrive are added to `descriptors`, or dropped if that is null.
ssize_t receive_some(int socket, std::span<iovec> parts,
                     std::deque<Descriptor>* descriptors = nullptr);

/// While it exists a TCP socket sends only full packets. MSG_MORE does not hold through `sendfile`.
class Cork {
 public:
  explicit Cork(int socket);
  Cork(const Cork&) = delete;
  Cork& operator=(const Cork&) = delete;
  ~Cork();

 private:
  const int socket_;
};

}  // namespace farspan::transport
