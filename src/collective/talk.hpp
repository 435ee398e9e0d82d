#pragma once

#include "protocol/groups.hpp"
#include "transport/channel.hpp"

namespace farspan::collective {

using protocol::GroupMessage;

/// A connection that carries GroupMessages. All calls are made on the loop, and none calls back
/// before it returns. A handler may replace the handlers, or drop the talk.
class Talk final : public std::enable_shared_from_this<Talk>, transport::Loop::Watcher {
 public:
  struct Handlers {
    std::function<void(GroupMessage&)> on_message{};
    /// With a clause on the cause. It comes after all that the other end said.
    std::function<void(const Error&)> on_end{};
  };

  static std::shared_ptr<Talk> dial(transport::Loop& loop, const transport::SocketAddress& address,
                                    const protocol::Secret& secret);
  /// `secret` outlives its TLS.
  static std::shared_ptr<Talk> answer(transport::Loop& loop, Descriptor socket,
                                      const protocol::Secret& secret);

  Talk(transport::Loop& loop, Descriptor socket, std::unique_ptr<transport::Tls> tls);
  ~Talk() { channel_.close(loop_); }

  /// A descriptor can be passed only in the clear, when nothing else waits to be sent.
  void say(const GroupMessage& message, int descriptor = -1);
  /// The same, for one that has been encoded.
  void say(std::string_view text, int descriptor = -1);
  [[nodiscard]] bool is_flushed() const { return output_.empty() && !channel_.has_output(); }
  /// The first that has been passed, or an empty one.
  Descriptor take_descriptor();

  /// Both need all that was said to have been sent.
  void end_tls();
  /// Ends the talk, which has read nothing beyond the last message.
  transport::Channel release();

  Handlers handlers;

 private:
  void on_ready(std::uint32_t events) override;
  std::optional<GroupMessage> read();
  void write(int descriptor = -1);
  void check_flushed() const;

  transport::Loop& loop_;
  transport::Channel channel_;
  std::uint32_t watched_ = 0;
  transport::ByteQueue input_;
  transport::ByteQueue output_;
  std::deque<Descriptor> descriptors_;
  /// Reading goes on after it, to the end of what has come.
  int write_errno_ = 0;
};

}  // namespace farspan::collective
