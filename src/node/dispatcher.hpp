#pragma once

#include "node/control_service.hpp"
#include "node/rdma_service.hpp"
#include "node/scrubber.hpp"

namespace farspan::node {

/// Answers one connection: requests about blocks in RAM at once, those about spilled ones on the
/// disk's threads, and the rest through the other services.
class Dispatcher final : public transport::Handler {
 public:
  /// `name` and the other parts outlive it.
  Dispatcher(const std::string& name, SlabTable& slabs, Scrubber& scrubber, ControlService& control,
             RdmaService& rdma, StoreService& stores)
      : name_(name),
        slabs_(slabs),
        scrubber_(scrubber),
        control_(control),
        rdma_(rdma),
        stores_(stores),
        attachment_(control.make_attachment()) {}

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
  void serve_from_disk(transport::Connection& connection, const protocol::Header& request,
                       transport::Bytes payload);
  void serve_rdma(transport::Connection& connection, const protocol::Header& request,
                  transport::Bytes payload);
  void note_heat(transport::Bytes payload);

  const std::string& name_;
  SlabTable& slabs_;
  Scrubber& scrubber_;
  ControlService& control_;
  RdmaService& rdma_;
  StoreService& stores_;
  std::optional<RdmaService::Caller> rdma_caller_;
  const std::shared_ptr<Attachment> attachment_;
  // The slab of the last request, which spares most requests the table's lock.
  std::uint64_t slab_id_ = 0;
  std::shared_ptr<Slab> slab_;
};

}  // namespace farspan::node
