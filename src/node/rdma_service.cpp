#include "node/rdma_service.hpp"

#include "base/fail.hpp"
#include "protocol/encoding.hpp"

namespace farspan::node {

using transport::rdma::Fabric;

RdmaService::RdmaService(const NodeSettings& settings) {
  try {
    auto fabric = std::make_unique<Fabric>(*settings.rdma_devices);
    const std::uint64_t largest = protocol::kMaxSlabBlocks * codec::kBlockBytes;
    fabric->check_limits(*settings.memory + overhead(*settings.memory),
                         std::min(*settings.memory, largest));
    probe_.emplace(*fabric, codec::kBlockBytes);
    fabric_ = std::move(fabric);
  } catch (const Error& error) {
    if (*settings.rdma_devices != "auto" && *settings.rdma_devices != "off") {
      fail(error.code(), "cannot serve over RDMA: {}", error.what());
    }
    obstacle_ = error.what();
  }
}

void RdmaService::check_offered() const {
  if (!fabric_) fail(ErrorCode::unsupported, "it offers no RDMA: {}", obstacle_);
}

protocol::RdmaOffer RdmaService::offer() const {
  check_offered();
  return {fabric_->describe()};
}

std::string RdmaService::describe() const {
  return fabric_ ? "offers RDMA through " + fabric_->names() : "offers no RDMA: " + obstacle_;
}

void RdmaService::start(SlabTable& slabs, StoreService& stores, const NodeSettings& settings) {
  slabs_ = &slabs;
  stores_ = &stores;
  for (unsigned i = 0; fabric_ && i < *settings.threads; ++i) {
    threads_.emplace_back(*fabric_, *settings.spin);
  }
}

void RdmaService::stop() {
  for (Thread& thread : threads_) thread.loop.stop();
  if (fabric_) fabric_->await_background();
  threads_.clear();
}

RdmaService::Caller::~Caller() {
  for (Thread& thread : service_.threads_) {
    thread.loop.post([&sessions = thread.sessions, id = id_] {
      sessions.erase(sessions.lower_bound({id, 0}), sessions.lower_bound({id + 1, 0}));
    });
  }
}

void RdmaService::Caller::connect(const protocol::RdmaConnect& request,
                                  transport::Connection::Deferred answer) {
  Thread& thread = service_.threads_[(id_ + request.rail) % service_.threads_.size()];
  thread.loop.post([&service = service_, &thread, key = std::pair(id_, request.rail), request,
                    answer = std::move(answer)] {
    thread.sessions.erase(key);
    try {
      if (request.rail >= protocol::kMaxRdmaNics || request.nic >= service.fabric_->nics().size()) {
        fail(ErrorCode::protocol, "there is no rail {} on NIC {}", request.rail, request.nic);
      }
      if (!thread.completions) thread.completions.emplace(thread.loop, *service.fabric_);
      const auto made = thread.sessions.try_emplace(key, *thread.completions, thread.bounce,
                                                    *service.slabs_, *service.stores_, request);
      transport::rdma::QueuePair& pair = made.first->second.pair();
      const protocol::RdmaAccept accept{pair.end(), service.probe_->keys().describe()};
      pair.join(request.client, [answer, accept](const Error* error) {
        error != nullptr ? answer.refuse(*error) : answer.reply(encode(accept));
      });
    } catch (const std::exception&) {
      thread.sessions.erase(key);
      answer.refuse(current_error());
    }
  });
}

}  // namespace farspan::node
