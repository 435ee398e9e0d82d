#pragma once

#include "node/store/table.hpp"
#include "transport/connection.hpp"

namespace farspan::node {

/// Answers requests about one tenant's values: at once if RAM suffices, and otherwise on the disk's
/// threads. What it leaves with those may outlive it. Thread-safe.
class StoreService {
 public:
  /// Exactly one of the two is set. Called on another thread.
  using OnPut = std::function<void(const protocol::ValueFacts* facts, const Error* error)>;

  /// `name` and the other parts outlive it. `disk` is null if the node has none.
  StoreService(const std::string& name, StoreTable& table, SpillDisk* disk)
      : name_(name), table_(table), disk_(disk) {}

  /// Returns how many bytes of a value it sends.
  std::size_t on_request(transport::Connection& connection, const protocol::Header& request,
                         transport::Bytes payload);

  /// Nothing if it would have to wait for the disk. The second takes a copy, and does wait.
  [[nodiscard]] std::optional<protocol::ValueFacts> try_put(transport::Bytes payload) {
    return table_.put(protocol::parse_put(payload), StoreTable::Wait::never);
  }
  void put_later(transport::Bytes payload, const OnPut& done);

 private:
  void put(transport::Connection& connection, const protocol::Header& header,
           transport::Bytes payload);
  std::size_t get(transport::Connection& connection, const protocol::Header& header,
                  transport::Bytes payload);
  void get_from_disk(transport::Connection& connection, const protocol::Header& header,
                     const protocol::ValueRequest& request, StoreTable::Found found);
  void ask(transport::Connection& connection, const protocol::Header& header,
           transport::Bytes payload);
  [[nodiscard]] transport::Connection::Deferred defer(transport::Connection& connection,
                                                      const protocol::Header& header,
                                                      std::size_t bytes) const;

  const std::string& name_;
  StoreTable& table_;
  SpillDisk* const disk_;
};

}  // namespace farspan::node
