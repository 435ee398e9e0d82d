#include "collective/signature.hpp"

#include <fmt/core.h>

namespace farspan::collective {

Signature counterpart(Signature call, unsigned rank) {
  if (!is_pairwise(call.collective)) return call;
  call.collective = call.collective == Collective::send ? Collective::receive : Collective::send;
  call.root = rank;
  return call;
}

std::uint64_t digest_of(const Signature& call) {
  const bool is_pair = is_pairwise(call.collective);
  std::uint64_t kinds = is_pair ? 0 : static_cast<std::uint8_t>(call.collective);
  kinds = kinds << 8U | static_cast<std::uint8_t>(call.type);
  kinds = kinds << 8U | static_cast<std::uint8_t>(call.reduction);
  kinds = kinds << 8U | static_cast<std::uint8_t>(call.algorithm);
  kinds = kinds << 2U | (call.is_on_gpu ? 2U : 0U) | (call.has_counts ? 1U : 0U);
  const std::uint64_t labels = std::uint64_t{is_pair ? 0 : call.root} << 32U | call.tag;
  // Each mixing can be undone, so calls that differ in one word never collide.
  const auto mix = [](std::uint64_t word, std::uint64_t odd) {
    word *= odd;
    return (word ^ word >> 32U) * odd;
  };
  return mix(call.number, 0x9E3779B97F4A7C15U) + mix(kinds, 0xD6E8FEB86659FD93U) +
         mix(labels, 0xA0761D6478BD642FU) + mix(call.count, 0xE7037ED1A0B428DBU);
}

std::string describe(const Signature& call, bool shows_algorithm) {
  std::string terms;
  const auto add = [&](std::string_view term) { terms.append(terms.empty() ? "" : ", ") += term; };
  if (call.has_counts) {
    add(fmt::format("{} with counts", to_string(call.type)));
  } else if (call.collective != Collective::barrier) {
    add(fmt::format("{} {}", call.count, to_string(call.type)));
  }
  if (reduces(call.collective)) add(to_string(call.reduction));
  if (has_root(call.collective)) add(fmt::format("root {}", call.root));
  if (is_pairwise(call.collective))
    add(fmt::format("{} rank {}", call.collective == Collective::send ? "to" : "from", call.root));
  if (call.tag != 0) add(fmt::format("tag {}", call.tag));
  if (call.is_on_gpu) add("on a GPU");
  if (shows_algorithm) add(fmt::format("by {}", to_string(call.algorithm)));
  return fmt::format("{}({})", to_string(call.collective), terms);
}

std::string name_call(const Signature& call) {
  if (!is_pairwise(call.collective)) return fmt::format("collective {}", call.number);
  return fmt::format("{} {} {} rank {}", to_string(call.collective), call.number,
                     call.collective == Collective::send ? "to" : "from", call.root);
}

std::string name_ranks(std::span<const unsigned> ranks) {
  constexpr std::size_t kLongest = 200;
  std::string text = ranks.size() == 1 ? "rank " : "ranks ";
  for (std::size_t first = 0, last = 0; first < ranks.size(); first = ++last) {
    if (text.size() > kLongest) return text + fmt::format(" and {} more", ranks.size() - first);
    while (last + 1 < ranks.size() && ranks[last + 1] == ranks[last] + 1) ++last;
    text += fmt::format("{}{}", first == 0 ? "" : ", ", ranks[first]);
    if (last != first) text += fmt::format("{}{}", last == first + 1 ? ", " : "-", ranks[last]);
  }
  return text;
}

}  // namespace farspan::collective
