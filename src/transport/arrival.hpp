#pragma once

#include <sys/uio.h>

#include "transport/link.hpp"
#include "transport/runs.hpp"

namespace farspan::transport {

/// The most that one call moves, so that what it brings is still cached when it is verified.
inline constexpr std::size_t kSliceBytes = 256_KiB;

/// For one call on a socket: a slice's runs, and what comes before and after them.
struct Parts {
  void add(Bytes bytes) {
    all.at(count++) = {const_cast<std::byte*>(bytes.data()), bytes.size()};
    size += bytes.size();
  }
  [[nodiscard]] std::span<iovec> used() { return std::span(all).first(count); }

  std::array<iovec, kSliceBytes / codec::kRunBytes + 3> all;
  std::size_t count = 0;
  std::size_t size = 0;
};

/// The reply that is coming in over a socket, and where its bytes go.
struct Arrival {
  protocol::Header header;
  /// It turns null if the exchange is withdrawn, and the reply is then dropped.
  Exchange* const& exchange;
  /// Otherwise its payload is gathered in the input.
  bool lands = false;
  /// So many of its last bytes are cargo.
  std::size_t cargo = 0;
  std::size_t received = 0;

  [[nodiscard]] std::size_t left() const { return header.payload_bytes - received; }
  [[nodiscard]] bool is_at_cargo() const { return cargo != 0 && left() <= cargo; }

  /// The exchange whose landing the bytes go to, if any.
  [[nodiscard]] Exchange* lander() const { return lands ? exchange : nullptr; }
  [[nodiscard]] bool takes_pieces() const {
    return lander() != nullptr && exchange->piece_bytes != 0;
  }

  /// Adds the next slice that can go straight to the landing. Returns whether none follows it.
  bool add_slice(Parts& parts) const {
    if (lander() == nullptr || takes_pieces()) return true;
    for (Runs<std::byte> rest : unfilled()) {
      for (std::size_t room = kSliceBytes; !rest.empty() && room != 0;) {
        const std::size_t size = std::min(rest.front().size(), room);
        parts.add(rest.front().first(size));
        rest.skip(size);
        room -= size;
      }
      if (!rest.empty()) return false;
    }
    return true;
  }

  /// Where the next cargo goes. Empty if it is dropped.
  [[nodiscard]] std::span<std::byte> room_for_cargo() const {
    if (lander() == nullptr) return {};
    Runs<std::byte> rest(exchange->landing[1], exchange->stride);
    rest.skip(cargo - left());
    return rest.front();
  }

  /// Takes what it can from `input`. Once the reply is whole, gives the payload that did not land.
  std::optional<Bytes> take(ByteQueue& input) {
    if (cargo != 0) {
      if (!is_at_cargo()) land(input, std::min(left() - cargo, input.size()));
      return std::nullopt;
    }
    if (lands)
      return land(input, std::min(left(), input.size())) ? std::optional(Bytes()) : std::nullopt;
    if (input.size() < left()) return std::nullopt;
    const Bytes payload{input.data(), left()};
    input.consume(payload.size());
    return payload;
  }

  [[nodiscard]] std::array<Runs<std::byte>, 2> unfilled() const {
    const std::size_t first = std::min(received, exchange->landing[0].size());
    std::array<Runs<std::byte>, 2> rest{
        {{exchange->landing[0], 0}, {exchange->landing[1], exchange->stride}}};
    rest[0].skip(first);
    rest[1].skip(cargo != 0 ? cargo : received - first);
    return rest;
  }

  /// Moves `size` buffered bytes to the landing, and returns whether the reply is whole.
  bool land(ByteQueue& input, std::size_t size) {
    if (takes_pieces()) return pass_pieces(input, size);
    if (lander() != nullptr && size != 0) {
      Bytes source{input.data(), size};
      for (Runs<std::byte> rest : unfilled()) {
        while (!rest.empty() && !source.empty()) {
          const std::size_t part = std::min(rest.front().size(), source.size());
          std::copy_n(source.data(), part, rest.front().data());
          rest.skip(part);
          source = source.subspan(part);
        }
      }
    }
    input.consume(size);
    received += size;
    if (left() == 0) return true;
    if (lander() != nullptr) exchange->on_progress(received);
    return false;
  }

  bool pass_pieces(ByteQueue& input, std::size_t size) {
    const bool is_whole = size == left();
    const std::span<std::byte> head = exchange->landing[0];
    const std::size_t lead = head.size() - std::min(head.size(), received);
    if (size < lead) return false;
    std::copy_n(input.data(), lead, head.data());
    const std::size_t taken = is_whole ? size : size - (size - lead) % exchange->piece_bytes;
    if (taken != lead)
      exchange->on_pieces(received + lead - head.size(), {input.data() + lead, taken - lead});
    input.consume(taken);
    received += taken;
    return is_whole;
  }
};

}  // namespace farspan::transport
