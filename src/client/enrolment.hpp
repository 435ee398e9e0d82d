#pragma once

#include "client/pool.hpp"

namespace farspan::client {

/// Registers a buffer by the best method that works, and keeps it in the pool's registry for as
/// long as it exists. A transfer that is under way keeps the keys until it ends.
class Enrolment {
 public:
  /// Not on a lane. Throws if the buffer is not the device's, or if the settings rule out staging.
  Enrolment(std::shared_ptr<Pool> pool, Buffer buffer, Device device);
  Enrolment(const Enrolment&) = delete;
  Enrolment& operator=(const Enrolment&) = delete;
  ~Enrolment() { pool_->registry().remove(entry_); }

  [[nodiscard]] Method method() const { return method_; }
  [[nodiscard]] const std::string& reason() const { return reason_; }

 private:
  // These throw to refuse.
  [[nodiscard]] transport::rdma::Fabric& fabric() const;
  void enrol_host(Enrolled& entry);
  void enrol_gpu(Enrolled& entry, Gateway& gateway);

  const std::shared_ptr<Pool> pool_;
  Registry::Entry entry_;
  Method method_ = Method::staging;
  std::string reason_;
};

}  // namespace farspan::client
