#pragma once

#include "protocol/messages.hpp"
#include "transport/channel.hpp"
#include "transport/link.hpp"

namespace farspan::transport {

/// Opens a socket link's connections, trying its node's addresses in turn, and puts their failures
/// into words.
class Greeter {
 public:
  /// `options` must outlive it.
  Greeter(Endpoint endpoint, const LinkOptions& options)
      : endpoint_(std::move(endpoint)), options_(options) {}

  [[nodiscard]] const std::string& node() const { return endpoint_.name; }
  [[nodiscard]] bool is_unix() const { return endpoint_.addresses[address_].is_unix(); }
  /// Whether the node has accepted the present connection.
  [[nodiscard]] bool is_greeted() const { return is_greeted_; }

  /// Starts to connect, and returns the payload of the hello.
  std::string open(Channel& socket);
  /// Takes the reply to that. Returns whether the connection goes on in a DPDK pipe.
  bool accept(Channel& socket, Loop& loop, const protocol::Header& header, Bytes payload);
  /// The connection has ended. Returns whether the node had accepted it.
  bool close() { return std::exchange(is_greeted_, false); }
  /// Returns false if all addresses have been tried, and starts over.
  bool try_next_address();

  /// Passes on a count of bytes, and throws for a negated errno.
  std::size_t check(ssize_t result) const {  // NOLINT(modernize-use-nodiscard)
    if (result < 0) fail_with(static_cast<int>(-result));
    return result;
  }
  /// The error in a reply whose status is not 0.
  [[nodiscard]] Error refusal(const protocol::Header& header, Bytes message) const;
  /// What a failure to receive means to the user.
  [[nodiscard]] Error explain(const Channel& socket, const Error& error) const;

 private:
  [[noreturn]] void fail_with(int code) const;

  const Endpoint endpoint_;
  const LinkOptions& options_;
  std::size_t address_ = 0;
  protocol::PipeEnd own_end_;
  bool is_greeted_ = false;
};

}  // namespace farspan::transport
