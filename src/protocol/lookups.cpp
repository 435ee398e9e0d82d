#include "protocol/lookups.hpp"

#include <cstring>

#include "base/fail.hpp"
#include "codec/crc.hpp"

namespace farspan::protocol {

LookupSeal LookupSeal::of(std::span<const std::byte> request, std::span<const float> sums) {
  return {codec::digest(request), codec::digest(sums)};
}

std::size_t LookupRequest::bags() const {
  return std::ranges::count_if(rows, [](const LookupRow& row) { return row.ends_bag != 0; });
}

std::vector<std::byte> LookupRequest::pack() const {
  const LookupHead head{
      .width = width, .type = type, .slabs = static_cast<std::uint16_t>(slabs.size())};
  const std::array<ConstBuffer, 3> parts{{{&head, sizeof head}, slabs, rows}};
  std::vector<std::byte> payload(sizeof head + parts[1].size() + parts[2].size());
  std::byte* end = payload.data();
  for (const ConstBuffer part : parts) end = std::copy_n(part.data(), part.size(), end);
  return payload;
}

LookupRequest LookupRequest::unpack(std::span<const std::byte> payload) {
  const auto require = [](bool holds, const char* what) {
    if (!holds) fail(ErrorCode::protocol, "a lookup {}", what);
  };
  const auto take = [&](Buffer part) {
    require(part.size() <= payload.size(), "is cut short");
    std::copy_n(payload.data(), part.size(), part.data());
    payload = payload.subspan(part.size());
  };
  LookupHead head;
  take({&head, sizeof head});
  if (codec::bytes_of(head.type) == 0) {
    fail(ErrorCode::unsupported, "it knows no numbers of type {}", static_cast<int>(head.type));
  }
  require(head.slabs <= kMaxLookupRows, "names too many slabs");
  LookupRequest request{head.width, head.type, std::vector<std::uint64_t>(head.slabs)};
  take(request.slabs);
  request.rows.resize(payload.size() / sizeof(LookupRow));
  take(request.rows);

  const std::size_t count = request.rows.size();
  require(payload.empty() && count != 0 && request.rows.back().ends_bag != 0, "is cut short");
  require(head.width != 0, "has rows of no width");
  require(count <= kMaxLookupRows && count * head.width <= kMaxLookupNumbers, "is too large");
  require(std::ranges::all_of(request.rows, [&](auto& row) { return row.slab < head.slabs; }),
          "has a row in a slab that it does not name");
  return request;
}

}  // namespace farspan::protocol
