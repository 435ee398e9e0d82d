#include "node/readiness.hpp"

#include "control/membership.hpp"

namespace farspan::node {

std::optional<std::string> why_not_ready(std::uint64_t self, const control::Ledger& ledger) {
  const control::Roster roster(ledger.catalog());
  if (!roster.is_up(self)) return "the pool counts it as down";
  if (roster.find(self)->is_draining) return "it is being drained";
  return std::nullopt;
}

}  // namespace farspan::node
