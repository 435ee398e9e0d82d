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
    // Shows now whether memory can be registered at all.
    const transport::rdma::Pinned trial(*fabric, codec::kBlockBytes);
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
  return {fabric_->describe(), paces_};
}

std::string RdmaService::describe() const {
  return fabric_ ? "offers RDMA through " + fabric_->names() : "offers no RDMA: " + obstacle_;
}

std::uint64_t RdmaService::speed() const {
  if (!fabric_) return 0;
  std::uint64_t mbit_per_s = 0;
  for (const protocol::RdmaNic& nic : fabric_->describe()) mbit_per_s += nic.mbit_per_s;
  return mbit_per_s * 125'000;
}

void RdmaService::start(SlabTable& slabs, TrafficBook& traffic, const NodeSettings& settings,
                        bool paces) {
  slabs_ = &slabs;
  traffic_ = &traffic;
  paces_ = paces;
  granters_.emplace("farspan-grant", 2);
  for (unsigned i = 0; fabric_ && i < *settings.threads; ++i) threads_.emplace_back(*settings.spin);
}

void RdmaService::grant_to_guest(std::shared_ptr<Slab> slab, std::string tenant,
                                 transport::Connection::Deferred answer) {
  const auto refuse = answer.refuse;
  auto task = [slab = std::move(slab), tenant = std::move(tenant), answer = std::move(answer)] {
    try {
      answer.reply(encode(slab->grant(tenant)));
    } catch (const std::exception&) {
      answer.refuse(current_error());
    }
  };
  try {
    granters_->submit(std::move(task), 0);
  } catch (const Error& error) {
    refuse(error);
  }
}

void RdmaService::stop() {
  granters_.reset();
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
                    tenant = tenant_, stores = stores_, answer = std::move(answer)] {
    thread.sessions.erase(key);
    try {
      if (request.rail >= protocol::kMaxRdmaNics || request.nic >= service.fabric_->nics().size()) {
        fail(ErrorCode::protocol, "there is no rail {} on NIC {}", request.rail, request.nic);
      }
      if (!thread.completions) thread.completions.emplace(thread.loop, *service.fabric_);
      Thread::Quarters& own =
          thread.quarters.try_emplace(tenant, service.fabric_->domain(tenant)).first->second;
      const auto made = thread.sessions.try_emplace(
          key, *thread.completions, own.bounce, *service.slabs_, tenant, stores,
          service.traffic_->tally(tenant, thread.loop), request);
      transport::rdma::QueuePair& pair = made.first->second.pair();
      const protocol::RdmaAccept accept{pair.end(), own.probe.keys().describe()};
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
