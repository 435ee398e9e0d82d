#include "transport/rdma/pairing.hpp"

#include <arpa/inet.h>

#include <algorithm>

#include "base/fail.hpp"
#include "base/text.hpp"

namespace farspan::transport::rdma {
namespace {

using protocol::RdmaAddress;
using protocol::RdmaNic;

constexpr std::string_view kIpv4Prefix = "::ffff:";

enum class Fit { same_subnet, routed, link_local, none };

bool share_bits(const Gid& a, const Gid& b, std::uint32_t bits) {
  for (std::uint32_t bit = 0; bit < std::min(bits, 128U); ++bit) {
    if (((a.at(bit / 8) ^ b.at(bit / 8)) & (0x80U >> bit % 8)) != 0) return false;
  }
  return true;
}

Fit fit_of(const RdmaAddress& local, const RdmaAddress& remote, bool is_ethernet) {
  const Gid own = parse_gid(local.gid);
  const Gid other = parse_gid(remote.gid);
  const bool is_one_subnet = share_bits(own, other, local.prefix_bits);
  if (!is_ethernet) return is_one_subnet ? Fit::same_subnet : Fit::none;
  const auto is_link_local = [](const Gid& gid) { return share_bits(gid, {0xFE, 0x80}, 10); };
  if (local.gid.starts_with(kIpv4Prefix) != remote.gid.starts_with(kIpv4Prefix) ||
      is_link_local(own) != is_link_local(other)) {
    return Fit::none;
  }
  if (is_link_local(own)) return Fit::link_local;
  return is_one_subnet ? Fit::same_subnet : Fit::routed;
}

std::string describe_nics(std::span<const RdmaNic> nics) {
  std::string text;
  for (const RdmaNic& nic : nics) {
    text += fmt::format("{}{} ({}", text.empty() ? "" : ", ", printable(nic.name),
                        nic.is_ethernet ? "RoCE" : "InfiniBand");
    for (const RdmaAddress& address : nic.addresses) {
      text += fmt::format(", {}", plain_gid(address.gid));
    }
    text += nic.addresses.empty() ? ", down)" : ")";
  }
  return text;
}

}  // namespace

Gid parse_gid(const std::string& text) {
  Gid gid{};
  if (inet_pton(AF_INET6, text.c_str(), gid.data()) != 1) {
    fail(ErrorCode::protocol, "{} is not a GID", quote(text));
  }
  return gid;
}

std::string format_gid(const Gid& gid) {
  std::array<char, INET6_ADDRSTRLEN> text{};
  return inet_ntop(AF_INET6, gid.data(), text.data(), text.size());
}

std::string_view plain_gid(std::string_view text) {
  return text.substr(text.starts_with(kIpv4Prefix) ? kIpv4Prefix.size() : 0);
}

std::vector<std::vector<Pairing>> pair_nics(std::span<const RdmaNic> local,
                                            std::span<const RdmaNic> remote, std::uint64_t seed) {
  std::vector<std::vector<std::pair<Fit, Pairing>>> found(local.size());
  Fit best = Fit::none;
  // Machines that are alike are usually cabled alike, each NIC to its own switch.
  const std::size_t shift =
      local.size() == remote.size() || remote.empty() ? 0 : seed % remote.size();
  for (std::size_t own = 0; own < local.size(); ++own) {
    for (std::size_t step = 0; step < remote.size(); ++step) {
      const std::size_t other = (own + shift + step) % remote.size();
      if (local[own].is_ethernet != remote[other].is_ethernet) continue;
      for (const RdmaAddress& from : local[own].addresses) {
        for (const RdmaAddress& to : remote[other].addresses) {
          const Fit fit = fit_of(from, to, local[own].is_ethernet);
          best = std::min(best, fit);
          found[own].emplace_back(fit, Pairing{other, from.gid, to.gid});
        }
      }
    }
  }
  if (best == Fit::none) {
    fail(ErrorCode::unavailable,
         "no RDMA address here can reach one of its own: this machine has {}, and the node {}; "
         "give both addresses on one fabric",
         describe_nics(local), describe_nics(remote));
  }
  std::vector<std::vector<Pairing>> ways(local.size());
  for (std::size_t own = 0; own < local.size(); ++own) {
    std::stable_sort(found[own].begin(), found[own].end(),
                     [](const auto& a, const auto& b) { return a.first < b.first; });
    for (const auto& [fit, pairing] : found[own]) {
      // A NIC with a neighbour belongs to that subnet, and may well have no route out of it.
      if (fit != found[own].front().first || fit > std::max(best, Fit::routed)) break;
      ways[own].push_back(pairing);
    }
  }
  return ways;
}

}  // namespace farspan::transport::rdma
