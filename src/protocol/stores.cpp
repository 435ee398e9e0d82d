#include "protocol/stores.hpp"

#include <cmath>
#include <tuple>

#include "base/fail.hpp"
#include "base/text.hpp"
#include "codec/value_sums.hpp"

namespace farspan::protocol {
namespace {

std::uint64_t hash_text(std::string_view text) { return codec::name_entry(0, text).digest.route; }

/// SplitMix64's finaliser.
std::uint64_t stir(std::uint64_t value) {
  value = (value ^ value >> 30U) * 0xbf58476d1ce4e5b9U;
  value = (value ^ value >> 27U) * 0x94d049bb133111ebU;
  return value ^ value >> 31U;
}

}  // namespace

Owners::Owners(const StoreReply& reply)
    : copies_(std::clamp<std::size_t>(reply.store.copies, 1, kMaxStoreCopies)) {
  for (const StoreNode& each : reply.nodes) {
    sites_.push_back({hash_text(each.node.address), hash_text(each.domain),
                      static_cast<double>(std::max<std::uint64_t>(each.weight, 1)),
                      each.is_leaving});
  }
}

Owners::Choice Owners::choose(std::uint64_t route, bool with_leaving) const {
  Choice choice;
  while (choice.count < copies_) {
    // The lowest wins: first by how many copies its domain has, then by an exponential draw.
    std::optional<std::tuple<std::ptrdiff_t, double, std::uint32_t>> best;
    for (std::uint32_t place = 0; place < sites_.size(); ++place) {
      const Site& site = sites_[place];
      if ((site.is_leaving && !with_leaving) || choice.has(place)) continue;
      const auto neighbours = std::count_if(choice.begin(), choice.end(), [&](std::uint32_t other) {
        return sites_[other].domain == site.domain;
      });
      const double draw = static_cast<double>((stir(route ^ site.hash) >> 11U) + 1) * 0x1p-53;
      const std::tuple own(neighbours, -std::log(draw) / site.weight, place);
      if (!best || own < *best) best = own;
    }
    if (!best) break;
    choice.places.at(choice.count++) = std::get<2>(*best);
  }
  return choice;
}

std::string describe_store(std::string_view name) { return "store " + quote(name); }

void check_request(const StoreRequest& request) {
  const StoreRecord& store = request.store;
  if (store.name.empty()) fail(ErrorCode::invalid_argument, "a store's name cannot be empty");
  check_name(store.name);
  check_key_check(store.key_check);
  if (store.fingerprint.size() > kMaxFingerprintBytes || !is_utf8(store.fingerprint)) {
    fail(ErrorCode::invalid_argument,
         "a fingerprint is UTF-8 of at most {} bytes; hash a longer one", kMaxFingerprintBytes);
  }
  if (store.copies > kMaxStoreCopies) {
    fail(ErrorCode::invalid_argument, "a store has from 1 to {} copies, not {}", kMaxStoreCopies,
         store.copies);
  }
}

}  // namespace farspan::protocol
