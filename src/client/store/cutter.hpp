#pragma once

#include <vector>

#include "client/plan.hpp"
#include "codec/value_cipher.hpp"

namespace farspan::client {

/// What one request moves of an entry.
struct Cut {
  /// It starts a chunk, and ends one or the entry.
  std::uint32_t offset = 0;
  std::uint32_t bytes = 0;
  /// The caller's memory, if that has all of it in one piece on the host.
  std::byte* direct = nullptr;
  /// Otherwise it goes through a buffer, and these are the caller's parts of it.
  std::vector<Item> pieces{};
};

/// Cuts the caller's spans of an entry into requests, so that few bytes need a second copy.
class Cutter {
 public:
  /// `spans` outlive it, and are not empty. `size` is the entry's, or 0 if that is unknown.
  /// Like `most_bytes` it counts seals, which spans and cuts do not.
  Cutter(std::span<const Item> spans, std::uint64_t size, bool is_on_host, std::uint32_t most_bytes,
         codec::Framing framing = {})
      : rest_(spans),
        framing_(framing),
        size_(framing.plain(size)),
        is_on_host_(is_on_host),
        most_bytes_(framing.plain(most_bytes)) {}

  [[nodiscard]] bool done() const { return rest_.empty(); }
  [[nodiscard]] Cut next();

 private:
  /// How much of the first span could move directly from `at`, which starts a chunk. 0 if that is
  /// not worth a request.
  [[nodiscard]] std::uint64_t direct_bytes(std::uint64_t at) const;
  void skip(std::uint64_t bytes);

  std::span<const Item> rest_;
  /// Of the first of them.
  std::uint64_t taken_ = 0;
  const codec::Framing framing_;
  const std::uint64_t size_;
  const bool is_on_host_;
  const std::uint32_t most_bytes_;
};

}  // namespace farspan::client
