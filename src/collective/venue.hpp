#pragma once

#include <memory>

#include "base/settings.hpp"
#include "collective/door.hpp"

namespace farspan::collective {

/// Where rank 0 leaves its ticket for the others. Calls may block for a moment. The ticket stays
/// until the venue is destroyed.
class Venue {
 public:
  virtual ~Venue() = default;

  /// For messages: "at gpu-1:20731".
  [[nodiscard]] virtual std::string name() const = 0;
  /// The address on which rank 0 should listen.
  [[nodiscard]] virtual std::string own_host() = 0;
  /// Returns false if another holds the place.
  virtual bool post(const Ticket& ticket) = 0;
  /// Throws `not_found`, with a clause on the cause, while there is none. It may be out of date.
  [[nodiscard]] virtual Ticket read() = 0;
};

/// At `group-address`, or else where the launcher's variables say.
std::unique_ptr<Venue> make_venue(const GroupSettings& settings);

/// This machine's address on the way to `peer`, which is a host of the job.
std::string own_host_towards(const std::string& peer, Duration limit);

}  // namespace farspan::collective
