#include "collective/talk.hpp"

#include "base/fail.hpp"
#include "protocol/encoding.hpp"

namespace farspan::collective {
namespace {

/// The cards of 65,536 ranks fit.
constexpr std::uint32_t kLargestTalkBytes = 64_MiB;

}  // namespace

std::shared_ptr<Talk> Talk::dial(transport::Loop& loop, const transport::SocketAddress& address,
                                 const protocol::Secret& secret) {
  Descriptor socket = transport::open_socket(address);
  transport::tune_socket(socket.get(), address, {});
  if (::connect(socket.get(), address.get(), address.size) != 0 && errno != EINPROGRESS)
    fail(ErrorCode::unavailable, "{}", errno_text());
  return std::make_shared<Talk>(loop, std::move(socket),
                                std::make_unique<transport::Tls>(secret.credential({})));
}

std::shared_ptr<Talk> Talk::answer(transport::Loop& loop, Descriptor socket,
                                   const protocol::Secret& secret) {
  transport::tune_socket(socket.get(), transport::bound_address(socket.get()), {});
  return std::make_shared<Talk>(loop, std::move(socket), std::make_unique<transport::Tls>(secret));
}

Talk::Talk(transport::Loop& loop, Descriptor socket, std::unique_ptr<transport::Tls> tls)
    : loop_(loop), channel_(std::move(socket)) {
  channel_.start_tls(std::move(tls));
  write();
}

void Talk::say(const GroupMessage& message, int descriptor) {
  say(protocol::encode(message), descriptor);
}

void Talk::say(std::string_view text, int descriptor) {
  if (!channel_) return;
  const std::uint32_t length = text.size();
  output_.append(std::as_bytes(std::span(&length, 1)));
  output_.append(transport::bytes_of(text));
  write(descriptor);
}

void Talk::write(int descriptor) {
  if (write_errno_ == 0 && !is_flushed()) {
    iovec part{const_cast<std::byte*>(output_.data()), output_.size()};
    const ssize_t sent = channel_.send({&part, output_.empty() ? 0U : 1U}, 0, descriptor);
    sent < 0 ? static_cast<void>(write_errno_ = static_cast<int>(-sent)) : output_.consume(sent);
  }
  const std::uint32_t wanted = write_errno_ != 0 || is_flushed() ? EPOLLIN : EPOLLIN | EPOLLOUT;
  if (std::exchange(watched_, wanted) != wanted) channel_.watch(loop_, wanted, *this);
}

std::optional<GroupMessage> Talk::read() {
  while (true) {
    std::uint32_t length = 0;
    if (input_.size() >= sizeof length) std::memcpy(&length, input_.data(), sizeof length);
    if (length > kLargestTalkBytes) fail(ErrorCode::protocol, "a message is too large");
    const std::size_t missing = sizeof length + length - input_.size();
    if (missing == 0) {
      const auto text = transport::text_of({input_.data() + sizeof length, length});
      input_.clear();
      return protocol::decode<GroupMessage>(text);
    }
    iovec room{input_.room(missing), missing};
    const ssize_t got = channel_.receive({&room, 1}, &descriptors_);
    if (got == 0) return std::nullopt;
    if (got < 0) {
      const int number = write_errno_ != 0 ? write_errno_ : static_cast<int>(-got);
      fail(ErrorCode::unavailable, "{}",
           number == ECONNRESET || number == EPIPE ? "it was closed" : errno_text(number));
    }
    input_.commit(got);
  }
}

void Talk::on_ready(std::uint32_t /*events*/) {
  const auto self = shared_from_this();
  try {
    while (channel_ && self.use_count() > 1) {
      std::optional<GroupMessage> message = read();
      if (!message) return write();
      Handlers(handlers).on_message(*message);
    }
  } catch (const std::exception&) {
    channel_.close(loop_);
    output_.clear();
    Handlers(handlers).on_end(current_error());
  }
}

Descriptor Talk::take_descriptor() {
  return descriptors_.empty() ? Descriptor() : std::move(descriptors_.front());
}

void Talk::check_flushed() const {
  if (!is_flushed()) fail(ErrorCode::unavailable, "it was closed");
}

void Talk::end_tls() {
  check_flushed();
  channel_.end_tls();
}

transport::Channel Talk::release() {
  check_flushed();
  channel_.watch(loop_, 0, *this);
  return std::exchange(channel_, {});
}

}  // namespace farspan::collective
