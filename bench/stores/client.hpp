#pragma once

#include <cstddef>
#include <span>
#include <string>
#include <string_view>

namespace farspan::bench {

/// The most batches that are ever in flight.
inline constexpr unsigned kMaxDepth = 8;

enum class Verb { get, put, exists, remove };

/// One batch. Its keys and values stay valid until it has been awaited.
struct Request {
  Verb verb = Verb::get;
  /// No two in flight are equal.
  std::span<const std::string_view> keys{};
  /// The keys' values, end to end.
  std::byte* values = nullptr;
  std::size_t value_bytes = 0;

  [[nodiscard]] std::span<std::byte> value(std::size_t index) const {
    return {values + index * value_bytes, value_bytes};
  }
};

/// A client of one key-value store. Batches are awaited in the order in which they were started.
class StoreClient {
 public:
  StoreClient() = default;
  StoreClient(const StoreClient&) = delete;
  StoreClient& operator=(const StoreClient&) = delete;
  virtual ~StoreClient() = default;

  /// The software and its version, as it reports itself at run time.
  [[nodiscard]] virtual std::string version() = 0;

  /// `slot` is below kMaxDepth, and has no other batch in flight.
  virtual void start(unsigned slot, const Request& request) = 0;

  /// Throws Error unless every key was stored (by a put) or found (by the other verbs).
  virtual void wait(unsigned slot, const Request& request) = 0;
};

}  // namespace farspan::bench
