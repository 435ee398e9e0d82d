#pragma once

#include "client/store/shift.hpp"

namespace farspan::client {

/// One cut of a get or a put, and the host memory that it moves through.
class Part : public Call, Passenger {
 public:
  ~Part() override;
  void abort(const Error& error) override;

 protected:
  /// `staging` is the port's if the caller's memory is on a device, and has room for the cut.
  Part(Shift& shift, Visit& visit, Cut cut, std::byte* staging);

  /// Those that cross the wire: the cut's own, or its ciphertext in a buffer.
  [[nodiscard]] Buffer bytes() const { return {wire_, request_.bytes}; }
  /// What a NIC may use of them, or null.
  [[nodiscard]] const transport::rdma::Registered* keys();
  // Between them and the cut's own. They do nothing unless the store is encrypted.
  void encrypt() const;
  [[nodiscard]] bool decrypt(protocol::ValueFacts facts, std::size_t size) const;
  /// Copies between the cut's own and the caller's pieces on the host.
  void copy_on_host(device::Direction direction) const;
  /// The same for a device. Then `go_on` is called, unless that fails.
  void copy_with_device(device::Direction direction);
  virtual void go_on() = 0;
  /// Takes back what it has submitted.
  virtual void withdraw() { link_.withdraw(*this); }
  void on_failure(const Error& error) override { finish(&error); }
  /// Destroys it.
  void finish(const Error* error);

  Visit& visit_;
  const Cut cut_;
  /// Null unless the store is encrypted.
  const codec::ValueCipher* const cipher_;
  protocol::ValueRequest request_;

 private:
  [[nodiscard]] bool is_dispensable() const override { return visit_.fallback.is_sure(); }
  [[nodiscard]] codec::ValueCipher::Place place_in(protocol::ValueFacts entry) const;
  void on_copied(const Error* error) override;

  std::byte* const staging_;
  Buffers::Loan loan_;
  std::byte* data_;
  Buffers::Loan ciphertext_;
  std::byte* wire_ = nullptr;
  Registry::Entry enrolled_;
  bool is_copying_ = false;
  std::optional<Error> aborted_;
};

/// The visit's next, or null if there is no staging for it now.
std::unique_ptr<Call> next_part(Shift& shift, Visit& visit);

// In part_get.cpp and part_put.cpp.
std::unique_ptr<Call> make_get(Shift& shift, Visit& visit, Cut cut, std::byte* staging);
std::unique_ptr<Call> make_put(Shift& shift, Visit& visit, Cut cut, std::byte* staging);

}  // namespace farspan::client
