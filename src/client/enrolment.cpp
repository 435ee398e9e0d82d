#include "client/enrolment.hpp"

#include "base/fail.hpp"
#include "base/units.hpp"

namespace farspan::client {
namespace {

using transport::rdma::Registered;

/// A NIC sees a GPU's memory through that window, which is as small as 256 MiB on some.
std::string advise_on_bar1(const device::Backend& backend) {
  const auto bar1 = topology::bar1_of(backend.bus_id());
  return fmt::format(
      "{}; register less, or enable Resizable BAR and Above 4G Decoding in the firmware",
      bar1 ? fmt::format("the GPU's BAR1 has {} free of {}", format_size(bar1->free_bytes),
                         format_size(bar1->total_bytes))
           : "the GPU's BAR1 is probably full, as `nvidia-smi -q -d MEMORY` would show");
}

}  // namespace

Enrolment::Enrolment(std::shared_ptr<Pool> pool, Buffer buffer, Device device)
    : pool_(std::move(pool)) {
  if (buffer.data() == nullptr || buffer.size() == 0) {
    fail(ErrorCode::invalid_argument, "the buffer is null or empty");
  }
  const auto entry = std::make_shared<Enrolled>();
  entry->buffer = buffer;
  Gateway* gateway = nullptr;
  if (!device.is_host()) {
    entry->backend = &device::backend(device);
    entry->backend->check(buffer);
    gateway = &pool_->gateways().of(device);
  }
  try {
    gateway != nullptr ? enrol_gpu(*entry, *gateway) : enrol_host(*entry);
  } catch (const Error& error) {
    if (gateway != nullptr && pool_->settings().gpudirect == "on") {
      fail(error.code(), "gpudirect is on, but {}", error.what());
    }
    reason_ = error.what();
    // The rest is the machine's nature. This is a limit, and the cost of it should not go unseen.
    if (error.code() == ErrorCode::no_space) log::warning("using staging: {}", reason_);
  }
  if (gateway != nullptr) gateway->note_method(method_, reason_);
  pool_->registry().add(entry_ = entry);
}

transport::rdma::Fabric& Enrolment::fabric() const {
  transport::rdma::Fabric* fabric = pool_->network().fabric();
  if (fabric == nullptr) fail(ErrorCode::unsupported, "{}", pool_->network().obstacle());
  return *fabric;
}

void Enrolment::enrol_host(Enrolled& entry) {
  fabric().check_room(entry.buffer.size(), pool_->network().staging_bytes());
  entry.keys = std::make_unique<Registered>(fabric(), entry.buffer);
  method_ = Method::pinned;
  reason_ = "it is registered with " + fabric().names();
}

void Enrolment::enrol_gpu(Enrolled& entry, Gateway& gateway) {
  if (pool_->network().places_on(entry.backend)) {
    method_ = Method::gpudev;
    reason_ = gateway.route().reason;
    return;
  }
  const std::string& wanted = *pool_->settings().gpudirect;
  if (wanted == "off") fail(ErrorCode::unsupported, "gpudirect is off");
  const transport::rdma::Fabric& nics = fabric();
  const topology::RailChoice& choice = pool_->gateways().survey(gateway);
  if (choice.prefers_staging && wanted != "on") fail(ErrorCode::unsupported, "{}", choice.reason);
  device::Backend& backend = *entry.backend;
  backend.check_can_sum();
  const device::Exposure exposure = backend.expose(entry.buffer);
  entry.allocation = backend.allocation_id(entry.buffer.data());

  const auto attempt = [&](int dma_buf) -> std::string {
    try {
      entry.keys = std::make_unique<Registered>(
          nics, exposure.pages, Registered::Options{gateway.near_nics(), true, dma_buf});
      return {};
    } catch (const Error& error) {
      if (error.code() != ErrorCode::no_space) return error.what();
      fail(ErrorCode::no_space, "{}; {}", error.what(), advise_on_bar1(backend));
    }
  };
  const std::string why_not =
      exposure.dma_buf ? attempt(exposure.dma_buf.get()) : exposure.why_no_dma_buf;
  if (entry.keys) {
    method_ = Method::dma_buf;
    reason_ = choice.reason;
    return;
  }
  if (const std::string why_neither = attempt(-1); !entry.keys) {
    fail(ErrorCode::unsupported,
         "neither dma-buf ({}) nor nvidia-peermem ({}) works; try `modprobe nvidia-peermem`",
         why_not, why_neither);
  }
  method_ = Method::peermem;
  reason_ = fmt::format("{}; dma-buf does not work: {}", choice.reason, why_not);
}

}  // namespace farspan::client
