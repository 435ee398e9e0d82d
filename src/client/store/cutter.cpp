#include "client/store/cutter.hpp"

#include "base/units.hpp"
#include "protocol/values.hpp"

namespace farspan::client {
namespace {

constexpr std::uint64_t kLeastDirectBytes = 48_KiB;

}  // namespace

std::uint64_t Cutter::direct_bytes(std::uint64_t at) const {
  const Item& span = rest_.front();
  if (!is_on_host_ || at >= span.end()) return 0;
  const std::uint64_t left = span.end() - at;
  const std::uint64_t bytes = span.end() == size_ ? left : left - left % framing_.chunk();
  const bool is_all = at == span.offset + taken_ && bytes == left && rest_.size() == 1;
  return bytes >= kLeastDirectBytes || is_all ? bytes : 0;
}

void Cutter::skip(std::uint64_t bytes) {
  if ((taken_ += bytes) != rest_.front().size) return;
  rest_ = rest_.subspan(1);
  taken_ = 0;
}

Cut Cutter::next() {
  const std::uint64_t chunk = framing_.chunk();
  std::uint64_t at = rest_.front().offset + taken_;
  Cut cut{.offset = static_cast<std::uint32_t>(at - at % chunk)};
  if (const std::uint64_t bytes = at == cut.offset ? direct_bytes(at) : 0; bytes != 0) {
    cut.bytes = std::min<std::uint64_t>(bytes, most_bytes_);
    cut.direct = rest_.front().data + taken_;
    skip(cut.bytes);
    return cut;
  }
  // Spans that follow closely share it.
  std::uint64_t limit = std::uint64_t{cut.offset} +
                        (is_on_host_ ? framing_.plain(protocol::kMaxPutBytes) : most_bytes_);
  while (!done()) {
    const Item& span = rest_.front();
    const std::uint64_t from = span.offset + taken_;
    if (from < at || from >= std::min(limit, round_up(at + 1, chunk) + chunk)) break;
    const std::uint64_t border = round_up(from, chunk);
    if (border != cut.offset && direct_bytes(border) >= kLeastDirectBytes)
      limit = std::min(limit, border);
    if (from == limit) break;
    at = std::min(limit, span.end());
    cut.pieces.push_back({from, span.data + taken_, at - from});
    skip(at - from);
  }
  cut.bytes = (at == size_ ? at : round_up(at, chunk)) - cut.offset;
  return cut;
}

}  // namespace farspan::client
