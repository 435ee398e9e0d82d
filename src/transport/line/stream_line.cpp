// Small messages share system calls. Large ones go from the caller's buffer, and land in it.

#include <array>

#include "base/fail.hpp"
#include "base/units.hpp"
#include "codec/xxh3.hpp"
#include "transport/line/line.hpp"

namespace farspan::transport {
namespace {

/// Up to this size, copying a message costs less than a system call of its own.
constexpr std::size_t kSmallMessageBytes = 16_KiB;
constexpr std::size_t kMostGatheredBytes = 64_KiB;

/// Keeps payloads aligned in the kernel's buffers, from where they are copied much faster.
constexpr std::size_t padding_after(std::size_t bytes) { return -bytes % sizeof(Envelope); }
constexpr std::array<std::byte, sizeof(Envelope)> kPadding{};

std::uint64_t sum_message(const Envelope& envelope, const std::byte* payload) {
  return codec::xxh3(payload, envelope.bytes, codec::xxh3(&envelope, offsetof(Envelope, stamp), 0));
}

class StreamLine final : public Line, Loop::Watcher {
 public:
  StreamLine(Loop& loop, Channel channel, LineOptions options)
      : loop_(loop), channel_(std::move(channel)), options_(std::move(options)) {}
  ~StreamLine() override { channel_.close(loop_); }

  bool send(const Envelope& envelope, const std::byte* payload) override {
    const std::size_t padding = padding_after(envelope.bytes);
    if (envelope.bytes <= kSmallMessageBytes) {
      if (output_.size() >= kMostGatheredBytes && !flush()) return false;
      const Envelope sealed = seal(envelope, payload);
      output_.append(std::as_bytes(std::span(&sealed, 1)));
      output_.append({payload, envelope.bytes});
      output_.append({kPadding.data(), padding});
      return true;
    }
    if (!flush()) return false;
    if (!sending_) sending_ = seal(envelope, payload);
    std::array<iovec, 3> all{{{&*sending_, sizeof(Envelope)},
                              {const_cast<std::byte*>(payload), envelope.bytes},
                              {const_cast<std::byte*>(kPadding.data()), padding}}};
    std::span<iovec> rest = all;
    std::size_t skipped = sent_;
    for (; skipped >= rest[0].iov_len; rest = rest.subspan(1)) skipped -= rest[0].iov_len;
    rest[0] = {static_cast<std::byte*>(rest[0].iov_base) + skipped, rest[0].iov_len - skipped};
    sent_ += outcome(channel_.send(rest));
    if (!note(EPOLLOUT, sent_ == sizeof(Envelope) + envelope.bytes + padding)) return false;
    sent_ = 0;
    sending_.reset();
    return true;
  }

  const Envelope* peek() override {
    if (head_) return &*head_;
    if (input_.size() < sizeof(Envelope)) read_ahead(kSmallMessageBytes + 2 * sizeof(Envelope));
    if (!note(EPOLLIN, input_.size() >= sizeof(Envelope))) return nullptr;
    std::memcpy(&head_.emplace(), input_.data(), sizeof(Envelope));
    input_.consume(sizeof(Envelope));
    if (head_->bytes > options_.message_bytes) fail(ErrorCode::corrupt, "a message is too large");
    return &*head_;
  }

  const std::byte* receive(std::byte* target) override {
    if (arrived_ != nullptr) return arrived_;
    const std::size_t bytes = head_->bytes;
    const std::size_t padding = padding_after(bytes);
    // Each read also takes the next envelope, if that is there.
    if (landed_ != 0 || (target != nullptr && input_.size() + kSmallMessageBytes < bytes)) {
      const std::size_t early = std::min(input_.size(), bytes - landed_);
      std::copy_n(input_.data(), early, target + landed_);
      input_.consume(early);
      landed_ += early;
      read_ahead(padding + sizeof(Envelope), {target + landed_, bytes - landed_});
      if (!note(EPOLLIN, landed_ == bytes && input_.size() >= padding)) return nullptr;
      arrived_ = target;
    } else {
      const std::size_t whole = bytes + padding;
      if (input_.size() < whole) read_ahead(whole - input_.size() + sizeof(Envelope));
      if (!note(EPOLLIN, input_.size() >= whole)) return nullptr;
      arrived_ = bytes == 0 ? kPadding.data() : input_.data();
    }
    check_message(*head_, arrived_);
    return arrived_;
  }

  void pop() override {
    input_.consume(head_->bytes - landed_ + padding_after(head_->bytes));
    head_.reset();
    arrived_ = nullptr;
    landed_ = 0;
  }

  bool flush() override {
    if (output_.empty() && !channel_.has_output()) return true;
    iovec part{const_cast<std::byte*>(output_.data()), output_.size()};
    output_.consume(outcome(channel_.send({&part, output_.empty() ? 0U : 1U})));
    return note(EPOLLOUT, output_.empty() && !channel_.has_output());
  }

  /// A watched socket makes each arrival dearer, so it is watched only for a sleep.
  void arm() override {
    if (std::exchange(watched_, lacking_) != lacking_) channel_.watch(loop_, watched_, *this);
  }

 private:
  void on_ready(std::uint32_t /*events*/) override {
    channel_.watch(loop_, watched_ = 0, *this);
    options_.on_wake();
  }

  bool note(std::uint32_t event, bool has_succeeded) {
    lacking_ = has_succeeded ? lacking_ & ~event : lacking_ | event;
    return has_succeeded;
  }

  static std::size_t outcome(ssize_t result) {
    if (result >= 0) return result;
    const int number = static_cast<int>(-result);
    fail(ErrorCode::unavailable, "{}",
         number == ECONNRESET || number == EPIPE ? "it was closed" : errno_text(number));
  }

  /// Fills `landing` first.
  void read_ahead(std::size_t bytes, std::span<std::byte> landing = {}) {
    std::array<iovec, 2> parts{{{landing.data(), landing.size()}, {input_.room(bytes), bytes}}};
    const std::size_t got =
        outcome(channel_.receive(std::span(parts).subspan(landing.empty() ? 1 : 0)));
    landed_ += std::min(got, landing.size());
    input_.commit(got - std::min(got, landing.size()));
  }

  Loop& loop_;
  Channel channel_;
  const LineOptions options_;
  std::uint32_t lacking_ = 0;
  std::uint32_t watched_ = 0;

  ByteQueue output_;
  /// Of the large message that is being sent.
  std::optional<Envelope> sending_;
  std::size_t sent_ = 0;

  ByteQueue input_;
  std::optional<Envelope> head_;
  /// How much of its payload is in the caller's buffer, and where it is once it has been checked.
  std::size_t landed_ = 0;
  const std::byte* arrived_ = nullptr;
};

}  // namespace

Envelope seal(Envelope envelope, const std::byte* payload) {
  envelope.stamp = sum_message(envelope, payload);
  return envelope;
}

void check_message(const Envelope& envelope, const std::byte* payload) {
  if (envelope.stamp != sum_message(envelope, payload))
    fail(ErrorCode::corrupt, "a message was changed on its way, or its buffer while it was sent");
}

std::unique_ptr<Line> make_stream_line(Loop& loop, Channel channel, LineOptions options) {
  return std::make_unique<StreamLine>(loop, std::move(channel), std::move(options));
}

}  // namespace farspan::transport
