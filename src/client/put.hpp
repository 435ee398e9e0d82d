#pragma once

#include "client/errand.hpp"
#include "client/gateway.hpp"

namespace farspan::client {

/// Codes and stamps a segment's blocks, and sends them to every slab of the column. It is complete
/// when all of those have them under one epoch. A slab that fails or stays silent is reported to
/// the catalog, and once that has dropped it or raised the epoch, everything is sent again.
class Put final : public Errand {
 public:
  explicit Put(Step& step) : Errand(step) {}

  /// What keeps nodes from reading a GPU's blocks themselves. `has_keys` if NICs can reach them.
  [[nodiscard]] static Obstacle obstacle(const Holders& holders, Redundancy redundancy,
                                         bool has_keys);

  /// It may end at once.
  void start();
  void stop();

 private:
  void send_all();
  void send(Leg& leg);
  void encode();
  void lay_out_data(std::uint32_t piece);
  void report_trouble();
  [[nodiscard]] bool is_outdated() const;
  [[nodiscard]] bool has_too_few_slabs() const;
  void give_up();
  void end(const Error* error);

  void prepare(Leg& leg) override;
  bool prepare_in(Leg& leg, std::byte* room, codec::Cache cache) override;
  void on_news(Leg& leg) override;
  void reconsider() override;

  std::size_t unconfirmed_ = 0;
  /// For the present epoch.
  bool is_encoded_ = false;
  bool has_sent_ = false;
};

}  // namespace farspan::client
