#pragma once

#include "farspan/error.hpp"

namespace farspan::client {

/// What a port copies for.
class Passenger {
 public:
  /// `error` is null if the copies have succeeded.
  virtual void on_copied(const Error* error) = 0;

 protected:
  ~Passenger() = default;
};

}  // namespace farspan::client
