#include "tenancy/line.hpp"

#include <poll.h>

#include <array>
#include <stdexcept>
#include <vector>

#include "base/fail.hpp"
#include "base/units.hpp"

namespace farspan::test {

Line::Line(const transport::SocketAddress& address) : channel_(transport::open_socket(address)) {
  transport::tune_socket(fd(), address, {});
  while (::connect(fd(), address.get(), address.size) != 0 && errno != EINPROGRESS) {
    if (errno != EAGAIN) fail_errno("connect");
  }
  await(POLLOUT);
}

Line::Line(const transport::SocketAddress& address, const protocol::Credential& credential,
           bool keeps_tls)
    : Line(address) {
  channel_.start_tls(std::make_unique<transport::Tls>(credential));
  greeting =
      ask<protocol::Hello>(protocol::Type::hello,
                           protocol::Hello{.keeps_tls = keeps_tls, .is_local = address.is_unix()});
  if (!greeting.keeps_tls) channel_.end_tls();
}

void Line::await(short events) const {
  pollfd wanted{fd(), events, 0};
  if (poll(&wanted, 1, 60'000) == 0) throw std::runtime_error("the node has been silent for 60 s");
}

bool Line::send(std::string_view bytes) {
  while (!bytes.empty() || channel_.has_output()) {
    iovec part{const_cast<char*>(bytes.data()), bytes.size()};
    const ssize_t sent = channel_.send({&part, bytes.empty() ? 0U : 1U});
    if (sent < 0) return false;
    bytes.remove_prefix(sent);
    if (sent == 0) await(POLLOUT);
  }
  return true;
}

std::size_t Line::fill(void* into, std::size_t size) {
  std::size_t filled = 0;
  while (filled < size) {
    iovec part{static_cast<char*>(into) + filled, size - filled};
    const ssize_t got = channel_.receive({&part, 1}, &descriptors);
    if (got < 0 || !send({})) break;
    filled += got;
    if (got == 0) await(POLLIN);
  }
  return filled;
}

std::string Line::call(protocol::Header header, std::string_view payload) {
  header.payload_bytes = payload.size();
  header.tag = ++tag_;
  send(raw_text(header).append(payload));
  protocol::Header reply;
  const bool has_header = fill(&reply, sizeof reply) == sizeof reply;
  std::string text(has_header ? reply.payload_bytes : 0, '\0');
  if (!has_header || fill(text.data(), text.size()) != text.size())
    fail(ErrorCode::cancelled, "the connection has ended");
  if (reply.tag != tag_ || reply.type != header.type)
    throw std::runtime_error("the reply is not to the request");
  if (reply.status != 0) throw Error(static_cast<ErrorCode>(reply.status), text);
  return text;
}

std::string Line::rest() {
  std::string all;
  std::array<char, 4096> part{};
  for (std::size_t got = part.size(); got == part.size(); all.append(part.data(), got))
    got = fill(part.data(), part.size());
  return all;
}

transport::SocketAddress socket_address(const std::string& host_and_port) {
  return transport::resolve(transport::HostPort::parse(host_and_port), 10s).front();
}

std::string stamped_blocks(std::string_view bytes, codec::Place place, codec::Version version) {
  std::vector<codec::Trailer> trailers(bytes.size() / codec::kBlockBytes);
  codec::stamp(transport::bytes_of(bytes).data(), place, version, trailers);
  return std::string(transport::text_of(std::as_bytes(std::span(trailers)))).append(bytes);
}

protocol::ValueRequest value_request(std::uint64_t store, std::string_view key, std::size_t size) {
  const codec::EntryName name = codec::name_entry(store, key);
  return {.store = store,
          .digest = name.digest,
          .size = size,
          .seed = name.seed,
          .bytes = static_cast<std::uint32_t>(size)};
}

std::string value_payload(std::uint64_t store, std::string_view key, std::string_view value) {
  protocol::ValueRequest request = value_request(store, key, value.size());
  request.stamp = 1;
  std::string sums(request.sum_bytes(), '\0');
  codec::ValueSums(request.seed, request.stamp, request.size)
      .compute(0, {value.data(), value.size()}, reinterpret_cast<std::byte*>(sums.data()));
  return raw_text(request).append(sums).append(value);
}

}  // namespace farspan::test
