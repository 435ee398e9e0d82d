#pragma once

#include <list>

#include "client/direct_fetch.hpp"
#include "client/fetch.hpp"
#include "client/passenger.hpp"
#include "client/put.hpp"
#include "client/registry.hpp"
#include "codec/cipher.hpp"

namespace farspan::client {

class Job;
class Lane;
class Operation;

/// Moves one segment. All calls are made on its job's lane.
///
///     read:   fetch, deliver to the caller
///     write:  fetch what the caller does not cover, collect from the caller, put
///
/// Whole blocks of host memory are fetched and put in place, with nothing to deliver or collect. So
/// are those of a GPU that can be reached directly, which then computes their sums.
///
/// Encrypted blocks are decrypted where they have landed, and put from staging or a buffer.
class Step final : public Passenger {
 public:
  using List = std::list<Step>;

  /// What a step is lent. For a GPU it has either staging or sums.
  struct Room {
    /// As large as the segment.
    std::byte* staging = nullptr;
    /// One for each block.
    std::uint32_t* sums = nullptr;
    /// Covers the segment in the caller's memory, if it is set.
    Registry::Entry enrolled{};
    Obstacle obstacle = Obstacle::none;
  };

  /// It may end at once.
  void start(Job& job, const Segment& segment, Room room);
  /// Ends it now, unless the device is working for it.
  void stop();

  // For a direct step.
  /// Has the port call `start_sums`, and then `on_copied`.
  void sum();
  void start_sums(device::Summer& summer) const;
  void flush_remote_writes() const;
  /// Ends it, and has the job do the segment again through staging.
  void start_over();

  // If these have failed, `error` says why.
  void on_fetched(const Error* error);
  void on_copied(const Error* error) override;
  void on_put(const Error* error) { error != nullptr ? end(error) : succeed(); }

  [[nodiscard]] Operation& operation() const { return *operation_; }
  [[nodiscard]] Lane& lane() const { return *lane_; }
  [[nodiscard]] const Segment& segment() const { return segment_; }
  /// The segment's bytes: the caller's memory, staging or a buffer.
  [[nodiscard]] std::byte* blocks() const { return blocks_; }
  /// Those of `blocks`, or null if they are not registered.
  [[nodiscard]] const transport::rdma::Registered* keys() const { return keys_; }
  /// Whether `blocks` is a GPU's memory.
  [[nodiscard]] bool is_direct() const { return room_.sums != nullptr; }
  /// Whether DPDK's frames can be put in place there.
  [[nodiscard]] bool takes_cargo() const;
  [[nodiscard]] const std::uint32_t* sums() const { return room_.sums; }
  /// Null unless the region is encrypted.
  [[nodiscard]] const codec::Cipher* cipher() const { return cipher_; }
  /// Once it puts encrypted blocks: those of each data piece in turn.
  [[nodiscard]] std::span<const codec::Seal> seals() const { return seals_; }
  [[nodiscard]] bool writes() const;
  /// Whether its bytes will not be read again soon.
  [[nodiscard]] bool may_bypass_cache() const;
  /// What it is waiting for, for messages.
  [[nodiscard]] std::string awaited() const;

  List::iterator self;

 private:
  enum class State { fetching, copying, putting };

  codec::PieceSet prepare_for_writing();
  void exchange_with_caller();
  void encrypt();
  void succeed();
  void end(const Error* error = nullptr);

  Job* job_ = nullptr;
  Operation* operation_ = nullptr;
  Lane* lane_ = nullptr;
  Segment segment_;
  State state_ = State::fetching;
  std::byte* blocks_ = nullptr;
  Room room_;
  const transport::rdma::Registered* keys_ = nullptr;
  bool is_in_place_ = false;
  const codec::Cipher* cipher_ = nullptr;
  std::vector<codec::Seal> seals_;
  Buffers::Loan buffer_;
  Fetch fetch_{*this};
  DirectFetch direct_fetch_{*this};
  Put put_{*this};
};

}  // namespace farspan::client
