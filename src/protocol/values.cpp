#include "protocol/values.hpp"

#include <cstring>

#include "base/fail.hpp"
#include "codec/value_cipher.hpp"
#include "farspan/store.hpp"

namespace farspan::protocol {

static_assert(sizeof(ValueRequest) + kMaxPutBytes / codec::kChunkBytes * sizeof(std::uint64_t) +
                  kMaxPutBytes ==
              max_payload_bytes(Type::value_put));
static_assert(kMaxQueries * sizeof(ValueRequest) <= max_payload_bytes(Type::value_ask));

ValueRequest parse_request(std::span<const std::byte> payload) {
  ValueRequest request;
  if (payload.size() < sizeof request)
    fail(ErrorCode::protocol, "{} bytes are no request about a value", payload.size());
  std::memcpy(&request, payload.data(), sizeof request);
  return request;
}

ValueRequest parse_get(std::span<const std::byte> payload) {
  const ValueRequest request = parse_request(payload);
  if (request.offset % codec::kChunkBytes != 0 || request.bytes == 0 ||
      request.bytes > kMaxGetBytes) {
    fail(ErrorCode::protocol, "a get cannot ask for {} bytes at offset {}", request.bytes,
         request.offset);
  }
  return request;
}

ValuePart parse_put(std::span<const std::byte> payload) {
  const ValueRequest request = parse_request(payload);
  const std::uint64_t end = std::uint64_t{request.offset} + request.bytes;
  const bool is_head = request.size > kMaxEntryBytes &&
                       request.size <= codec::kSealedFraming.stored(kMaxValueBytes) && end == 0;
  const bool is_part =
      request.size <= kMaxEntryBytes && request.bytes != 0 && request.bytes <= kMaxPutBytes &&
      request.offset % codec::kChunkBytes == 0 &&
      (end == request.size || (end < request.size && end % codec::kChunkBytes == 0));
  if (request.stamp == 0 || (!is_head && !is_part) ||
      payload.size() != sizeof request + request.sum_bytes() + request.bytes) {
    fail(ErrorCode::protocol, "{} bytes at offset {} are no part of a value of {} bytes",
         request.bytes, request.offset, request.size);
  }
  return {request, payload.subspan(sizeof request, request.sum_bytes()),
          payload.last(request.bytes)};
}

}  // namespace farspan::protocol
