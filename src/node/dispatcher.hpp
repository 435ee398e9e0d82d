#pragma once

#include "node/control_service.hpp"
#include "node/credit_desk.hpp"
#include "node/rdma_service.hpp"
#include "node/scrubber.hpp"

namespace farspan::node {

/// Answers one connection: requests about blocks in RAM at once, those about spilled ones on the
/// disk's threads, and the rest through the other services.
class Dispatcher final : public transport::Handler {
 public:
  /// These outlive it.
  struct Parts {
    const std::string& name;
    SlabTable& slabs;
    Scrubber& scrubber;
    ControlService& control;
    RdmaService& rdma;
    StoreHall& stores;
    Tenancy& tenancy;
    TrafficBook& traffic;
  };

  /// Unless there is a secret, its caller may do all that a node may.
  Dispatcher(const Parts& parts, bool has_secret);

  void admit(const protocol::Identity& caller) override { pass_ = tenancy_.admit(caller); }
  [[nodiscard]] bool is_revoked() const override { return pass_->is_revoked(); }
  void on_request(transport::Connection& connection, const protocol::Header& request,
                  transport::Bytes payload) override;
  void expect(const protocol::Header& request) override {
    if (slab_ && request.slab == slab_id_) slab_->prefetch(request.block);
  }
  /// Late readers may fault pages into a freed slab, and those go only with its last descriptor.
  void on_lull() override { slab_.reset(); }
  void on_hang_up() override { attachment_->note_hang_up(); }

 private:
  void serve_blocks(transport::Connection& connection, const protocol::Header& request,
                    transport::Bytes payload);
  /// These two return false if the slab is spilled.
  bool serve_from_ram(transport::Connection& connection, const protocol::Header& request,
                      transport::Bytes payload);
  bool read(transport::Connection& connection, const protocol::Header& request);
  /// `tally` and `started` are for Tally::finish.
  void serve_from_disk(transport::Connection& connection, const protocol::Header& request,
                       transport::Bytes payload, Tally& tally, Clock::time_point started);
  void serve_rdma(transport::Connection& connection, const protocol::Header& request,
                  transport::Bytes payload);
  void note_heat(transport::Bytes payload);
  void serve_values(transport::Connection& connection, const protocol::Header& request,
                    transport::Bytes payload);
  void serve_lookup(transport::Connection& connection, const protocol::Header& request,
                    transport::Bytes payload);
  void give_credit(transport::Connection& connection, const protocol::Header& request);
  [[nodiscard]] Tally& tally(const transport::Connection& connection) {
    return tally_ != nullptr ? *tally_ : find_tally(connection);
  }
  Tally& find_tally(const transport::Connection& connection);
  [[nodiscard]] bool is_node() const { return pass_->identity().role == protocol::Role::node; }
  /// Throws as if there were no such slab, unless the caller may read it, or if it `writes`, owns
  /// it.
  void check_access(const Slab* slab, bool writes) const;
  [[nodiscard]] StoreService service_for(const Tenant& tenant) const {
    return {name_, stores_.table(tenant), slabs_.disk()};
  }

  const std::string& name_;
  SlabTable& slabs_;
  Scrubber& scrubber_;
  ControlService& control_;
  RdmaService& rdma_;
  StoreHall& stores_;
  Tenancy& tenancy_;
  TrafficBook& traffic_;
  const bool has_secret_;
  /// Null until the caller has been admitted.
  std::unique_ptr<Pass> pass_;
  Tally* tally_ = nullptr;
  std::optional<StoreService> own_stores_;
  std::array<std::optional<CreditDesk>, 2> desks_;  // For reads, then for writes.
  std::optional<RdmaService::Caller> rdma_caller_;
  const std::shared_ptr<Attachment> attachment_;
  // The slab of the last request, which spares most requests the table's lock.
  std::uint64_t slab_id_ = 0;
  std::shared_ptr<Slab> slab_;
};

}  // namespace farspan::node
