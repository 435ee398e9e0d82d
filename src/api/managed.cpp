#include "farspan/managed.hpp"

#include "farspan/error.hpp"
#include "paging/managed_guide.hpp"

namespace farspan {
namespace {

paging::ManagedGuide& guide_in(const std::unique_ptr<paging::ManagedGuide>& state) {
  if (!state) throw Error(ErrorCode::invalid_argument, "the handle has been moved from");
  return *state;
}

}  // namespace

ManagedGuide::ManagedGuide(ConstBuffer buffer, const ManagedOptions& options)
    : state_(std::make_unique<paging::ManagedGuide>(buffer, options)) {}
ManagedGuide::ManagedGuide(ManagedGuide&&) noexcept = default;
ManagedGuide& ManagedGuide::operator=(ManagedGuide&&) noexcept = default;
ManagedGuide::~ManagedGuide() = default;

void ManagedGuide::use(std::span<const Range> ranges, Queue queue) {
  guide_in(state_).use(ranges, queue);
}

void ManagedGuide::use(std::uint64_t offset, std::uint64_t size, Queue queue) {
  const Range range{offset, size};
  use({&range, 1}, queue);
}

void ManagedGuide::hint(Hint hint, std::uint64_t offset, std::uint64_t size) {
  guide_in(state_).hint(hint, {offset, size});
}

ManagedStats ManagedGuide::stats() const { return guide_in(state_).stats(); }

}  // namespace farspan
