#pragma once

#include <memory>
#include <string>

#include "farspan/status.hpp"

namespace farspan {

namespace client {
class Enrolment;
}

/// Keeps a buffer known to the NICs; see Pool::register_buffer. Destroy it before the buffer is
/// freed. If that is forgotten, the old memory stays pinned and transfers still get the right
/// bytes, through staging.
class FARSPAN_API Registration {
 public:
  /// Of no buffer.
  Registration() = default;
  Registration(Registration&&) noexcept = default;
  Registration& operator=(Registration&&) noexcept = default;
  ~Registration() = default;

  [[nodiscard]] Method method() const;
  /// Why it is that method.
  [[nodiscard]] std::string reason() const;

 private:
  friend class Pool;
  explicit Registration(std::shared_ptr<client::Enrolment> state);

  std::shared_ptr<client::Enrolment> state_;
};

}  // namespace farspan
