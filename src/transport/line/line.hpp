#pragma once

#include <cstdint>
#include <memory>

#include "transport/channel.hpp"

namespace farspan::transport {

/// What goes ahead of each message on a line.
struct Envelope {
  /// For its users.
  std::uint64_t digest = 0;
  std::uint64_t total = 0;
  std::uint64_t bytes = 0;
  /// For the line: a checksum, or in shared memory a number.
  std::uint64_t stamp = 0;
};
static_assert(sizeof(Envelope) == 32);

/// Messages between two equals, in order, in both directions. While its reader keeps calling
/// `receive`, it takes a whole message that the reader has no use for yet.
///
/// It is polled, and no call blocks. One that can never succeed throws, with a clause on the cause;
/// what has arrived before the peer went can still be received. All calls are made on the loop.
class Line {
 public:
  virtual ~Line() = default;

  /// Whether it has taken the whole message. Until then, call it again with the same one.
  virtual bool send(const Envelope& envelope, const std::byte* payload) = 0;
  /// That of the next message, or null.
  virtual const Envelope* peek() = 0;
  /// After `peek`: where the whole payload lies, or null while some is missing. That is `target` if
  /// one is given, and the line finds it better. Once given, it must be given again.
  virtual const std::byte* receive(std::byte* target) = 0;
  /// Ends the message that has been received.
  virtual void pop() = 0;
  /// Follows each round of the calls above. Returns whether all that it has taken would arrive even
  /// if this process ended now.
  virtual bool flush() = 0;

  /// Has the loop woken once a call that has just failed may succeed. Try them again after this,
  /// before sleeping. Any success undoes it.
  virtual void arm() = 0;
};

struct LineOptions {
  /// The largest payload: a power of two, and the same at both ends.
  std::size_t message_bytes = 0;
  /// Called when the loop has been woken for it.
  std::function<void()> on_wake{};
};

/// For lines that cross a network, where TCP's checksum misses too much and a NIC's covers only the
/// wire. `check_message` throws `corrupt`.
Envelope seal(Envelope envelope, const std::byte* payload);
void check_message(const Envelope& envelope, const std::byte* payload);

/// Over TCP, or TLS on that.
std::unique_ptr<Line> make_stream_line(Loop& loop, Channel channel, LineOptions options);

/// The memory for both ends of a line on one machine.
Descriptor make_line_memory(std::size_t message_bytes);
/// `socket` is a Unix socket to the other end, for which `is_first` is the opposite.
std::unique_ptr<Line> make_shm_line(Loop& loop, Channel socket, const Descriptor& memory,
                                    bool is_first, LineOptions options);

}  // namespace farspan::transport
