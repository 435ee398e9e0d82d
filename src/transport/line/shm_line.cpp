// For each direction a ring of envelopes, which hold the smallest payloads too, and a ring of
// bytes. The writer alone writes to both, so a message costs the reader one or two cache misses.

#include <sys/stat.h>

#include <bit>

#include "base/fail.hpp"
#include "base/pages.hpp"
#include "base/units.hpp"
#include "transport/line/handover.hpp"
#include "transport/line/lifeline.hpp"
#include "transport/line/line.hpp"

namespace farspan::transport {
namespace {

constexpr std::size_t kShmSlots = 128;
/// Of the largest size. Two are the least, since a message does not wrap around.
constexpr std::size_t kShmMessages = 4;

constexpr std::size_t kMostClaimedBytes = 4_KiB;

/// Starts taking a cache line for writing.
void claim(const std::byte* address) {
#ifdef __x86_64__
  asm("prefetchw %0" : : "m"(*address));
#else
  __builtin_prefetch(address, 1);
#endif
}

void full_fence() {
#ifdef __SANITIZE_THREAD__
  static std::atomic<unsigned> word;  // It knows no fences, and this is one too.
  ++word;
#else
  std::atomic_thread_fence(std::memory_order_seq_cst);
#endif
}

struct alignas(64) ShmSlot {
  /// Its stamp is written last, and counts the messages from 1.
  Envelope envelope;
  std::array<std::byte, 32> payload;
};

/// Processors fetch cache lines in pairs.
struct alignas(128) ShmWord {
  std::atomic<std::uint64_t> value;
};

/// Its ring of bytes follows it.
struct alignas(4096) ShmWay {
  ShmWord messages_read;
  ShmWord bytes_read;
  /// Whether to ring for the reader after writing, and for the writer after reading.
  ShmWord reader_sleeps;
  ShmWord writer_sleeps;
  std::array<ShmSlot, kShmSlots> slots;
};

constexpr std::size_t way_bytes(std::size_t message_bytes) {
  return sizeof(ShmWay) + kShmMessages * message_bytes;
}

Pages map_line(const Descriptor& memory, std::size_t message_bytes) {
  struct stat facts {};
  const std::size_t size = 2 * way_bytes(message_bytes);
  if (fstat(memory.get(), &facts) != 0 || static_cast<std::size_t>(facts.st_size) != size)
    fail(ErrorCode::protocol, "its shared memory has not come; there may be too many open files");
  return Pages::shared(memory.get(), size, true);
}

class ShmLine final : public Line {
 public:
  ShmLine(Loop& loop, Channel socket, const Descriptor& memory, bool is_first, LineOptions options)
      : message_bytes_(options.message_bytes),
        ring_bytes_(kShmMessages * message_bytes_),
        memory_(map_line(memory, message_bytes_)),
        out_(way(is_first ? 0 : 1)),
        in_(way(is_first ? 1 : 0)),
        lifeline_(loop, std::move(socket), std::move(options.on_wake)) {}

  bool send(const Envelope& envelope, const std::byte* payload) override {
    const Stretch stretch = place(bytes_sent_, envelope.bytes);
    if (!has_room(stretch.end)) {
      messages_freed_ = out_.messages_read.value.load();
      bytes_freed_ = out_.bytes_read.value.load();
    }
    lacks_room_ = !has_room(stretch.end);
    if (lacks_room_) {
      check_peer();
      return false;
    }
    ShmSlot& slot = out_.slots[sent_ % kShmSlots];
    if (envelope.bytes != 0)
      handover_.copy(payload_of(out_, slot, stretch), payload, envelope.bytes);
    slot.envelope.digest = envelope.digest;
    slot.envelope.total = envelope.total;
    slot.envelope.bytes = envelope.bytes;
    std::atomic_ref(slot.envelope.stamp).store(++sent_, std::memory_order_release);
    has_news_ = true;
    wake(out_.reader_sleeps);
    bytes_sent_ = stretch.end;
    // The next is likely to be as large, and the reader's cache still has its room.
    const Stretch next = place(bytes_sent_, envelope.bytes);
    if (next.end - next.start <= kMostClaimedBytes && has_room(next.end)) {
      for (std::size_t at = 0; at < next.end - next.start; at += 64)
        claim(payload_of(out_, slot, next) + at);
    }
    return true;
  }

  const Envelope* peek() override {
    Envelope& envelope = in_.slots[received_ % kShmSlots].envelope;
    lacks_message_ = std::atomic_ref(envelope.stamp).load() != received_ + 1;
    if (lacks_message_) {
      check_peer();
      return nullptr;
    }
    if (envelope.bytes > message_bytes_) fail(ErrorCode::protocol, "a message is too large");
    return &envelope;
  }

  const std::byte* receive(std::byte* /*target*/) override {
    ShmSlot& slot = in_.slots[received_ % kShmSlots];
    const Stretch stretch = place(bytes_received_, slot.envelope.bytes);
    received_until_ = stretch.end;
    return payload_of(in_, slot, stretch);
  }

  void pop() override {
    if (std::exchange(bytes_received_, received_until_) != received_until_)
      in_.bytes_read.value.store(received_until_, std::memory_order_release);
    in_.messages_read.value.store(++received_, std::memory_order_release);
    has_news_ = true;
    // It may be set from before this message came.
    if (std::exchange(is_armed_, false)) in_.reader_sleeps.value = 0;
  }

  bool flush() override {
    if (!std::exchange(has_news_, false)) return true;
    // The other end says that it sleeps and then looks once more, so one of the two sees the other.
    full_fence();
    wake(out_.reader_sleeps);
    wake(in_.writer_sleeps);
    return true;
  }

  void arm() override {
    if (lacks_message_) in_.reader_sleeps.value = 1;
    if (lacks_room_) out_.writer_sleeps.value = 1;
    is_armed_ |= lacks_message_;
  }

 private:
  /// Counted from the first byte that the ring ever held. It is empty for a payload in the slot.
  struct Stretch {
    std::uint64_t start = 0;
    std::uint64_t end = 0;
  };

  [[nodiscard]] ShmWay& way(std::size_t index) const {
    return *reinterpret_cast<ShmWay*>(memory_.data() + index * way_bytes(message_bytes_));
  }

  [[nodiscard]] Stretch place(std::uint64_t start, std::size_t bytes) const {
    if (bytes <= sizeof(ShmSlot::payload)) return {start, start};
    const std::size_t within = start & (ring_bytes_ - 1);
    if (within + bytes > ring_bytes_) start += ring_bytes_ - within;
    return {start, start + round_up(bytes, alignof(ShmWord))};
  }

  [[nodiscard]] std::byte* payload_of(ShmWay& way, ShmSlot& slot, Stretch stretch) const {
    if (stretch.start == stretch.end) return slot.payload.data();
    return reinterpret_cast<std::byte*>(&way + 1) + (stretch.start & (ring_bytes_ - 1));
  }

  [[nodiscard]] bool has_room(std::uint64_t end) const {
    return sent_ - messages_freed_ < kShmSlots && end - bytes_freed_ <= ring_bytes_;
  }

  void wake(ShmWord& sleeps) {
    if (sleeps.value.load() != 0 && sleeps.value.exchange(0) != 0) lifeline_.ring();
  }

  void check_peer() const {
    if (lifeline_.is_cut()) fail(ErrorCode::unavailable, "it was closed");
  }

  const std::size_t message_bytes_;
  const std::size_t ring_bytes_;
  const Pages memory_;
  ShmWay& out_;
  ShmWay& in_;
  Lifeline lifeline_;
  Handover handover_;

  std::uint64_t sent_ = 0;
  std::uint64_t bytes_sent_ = 0;
  /// As they were when there last seemed to be no room.
  std::uint64_t messages_freed_ = 0;
  std::uint64_t bytes_freed_ = 0;
  std::uint64_t received_ = 0;
  std::uint64_t bytes_received_ = 0;
  std::uint64_t received_until_ = 0;
  bool has_news_ = false;
  bool lacks_room_ = false;
  bool lacks_message_ = false;
  bool is_armed_ = false;
};

}  // namespace

Descriptor make_line_memory(std::size_t message_bytes) {
  return make_memfd("farspan-line", 2 * way_bytes(message_bytes));
}

std::unique_ptr<Line> make_shm_line(Loop& loop, Channel socket, const Descriptor& memory,
                                    bool is_first, LineOptions options) {
  return std::make_unique<ShmLine>(loop, std::move(socket), memory, is_first, std::move(options));
}

}  // namespace farspan::transport
