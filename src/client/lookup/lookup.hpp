#pragma once

#include "client/lookup/round.hpp"
#include "client/region.hpp"

namespace farspan::client {

/// The state behind a public Lookup: a round of requests to the nodes, then gathers for the lots
/// that they have left, then the sum of all lots in their order. One thread at a time.
class Lookup {
 public:
  /// Checks its arguments, and starts the round.
  Lookup(std::shared_ptr<Region> region, const Table& table, const Bags& bags,
         std::span<float> results, const LookupOptions& options);
  Lookup(const Lookup&) = delete;
  Lookup& operator=(const Lookup&) = delete;
  ~Lookup() { cancel(); }

  [[nodiscard]] bool is_inherited() const { return region_->is_inherited(); }
  /// Whether it was done by `limit`.
  bool wait_until(Clock::time_point limit);
  /// Once it is done. Throws what it failed with.
  [[nodiscard]] const LookupReport& report() const;

 private:
  void check_arguments() const;
  [[nodiscard]] std::size_t row_bytes() const {
    return table_.width * codec::bytes_of(table_.type);
  }
  [[nodiscard]] std::string describe() const;
  bool advance(Clock::time_point limit);
  void start_gather();
  void add_gathered();
  void finish();
  void cancel();

  const std::shared_ptr<Region> region_;
  const Table table_;
  const Bags bags_;
  const std::span<float> results_;
  const LookupOptions options_;
  std::vector<Lot> lots_;
  std::shared_ptr<Round> round_;

  /// The lots whose rows are being gathered, and the first that has not been looked at.
  std::vector<Lot*> gathering_;
  std::size_t next_lot_ = 0;
  std::vector<std::byte> rows_;
  std::shared_ptr<Operation> gather_;

  bool is_done_ = false;
  LookupReport report_;
  std::optional<Error> error_;
};

}  // namespace farspan::client
