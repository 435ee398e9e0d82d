#include "paging/mapping.hpp"

#include "api/handle.hpp"
#include "base/fail.hpp"
#include "base/units.hpp"

namespace farspan {

Mapping Region::map(const MapOptions& options) const {
  usable(state_);
  return with_context(
      [&] { return "cannot map " + state_->describe(); },
      [&] { return Mapping(make_process_local<paging::Mapping>(state_, options, std::nullopt)); });
}

Mapping Region::map(std::uint64_t budget) const { return map({.budget = budget, .mode = mode()}); }

Mapping Pool::map(std::uint64_t size, const MapOptions& options, const CreateOptions& placement) {
  usable(state_);
  MapOptions own = options;
  own.mode = Mode::write;
  return with_context(
      [&] { return fmt::format("cannot map {} of far memory", format_size(size)); },
      [&] {
        // Not empty, so that a placement that cannot be had is refused now.
        auto region = client::Region::create(state_, {}, 1, placement);
        return Mapping(make_process_local<paging::Mapping>(std::move(region), own, size));
      });
}

Mapping::Mapping(std::shared_ptr<paging::Mapping> state) : state_(std::move(state)) {}

Mapping& Mapping::operator=(Mapping&& other) noexcept = default;

Mapping::~Mapping() = default;

std::byte* Mapping::data() const { return usable(state_).data(); }

std::uint64_t Mapping::size() const { return usable(state_).size(); }

bool Mapping::serves_system_calls() const { return usable(state_).serves_system_calls(); }

void Mapping::hint(Hint hint, std::uint64_t offset, std::uint64_t size) {
  usable(state_).hint(hint, {offset, size});
}

void Mapping::discard(std::uint64_t offset, std::uint64_t size) {
  usable(state_).discard({offset, size});
}

void Mapping::flush(Deadline deadline) { usable(state_).flush(deadline); }

void Mapping::close() { usable(state_).close(); }

MapStats Mapping::stats() const { return usable(state_).stats(); }

}  // namespace farspan
