#include "client/lookup/lookup.hpp"

#include "api/handle.hpp"
#include "farspan/region.hpp"

namespace farspan {

Lookup Region::lookup(const Table& table, const Bags& bags, std::span<float> results,
                      const LookupOptions& options) const {
  usable(state_);
  return Lookup(make_process_local<client::Lookup>(state_, table, bags, results, options));
}

Lookup::Lookup(std::shared_ptr<client::Lookup> state) : state_(std::move(state)) {}

LookupReport Lookup::wait() {
  usable(state_).wait_until(Clock::time_point::max());
  return state_->report();
}

bool Lookup::wait_for(Duration limit) { return usable(state_).wait_until(*Deadline(limit).time()); }

}  // namespace farspan
