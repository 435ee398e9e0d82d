// UCX's get and put over TCP on the loopback device.
//
//     bench-ucx server WORKING_SET                    prints "ready WORKER KEY BASE"
//     bench-ucx client WORKING_SET WORKER KEY BASE

#include <ucp/api/ucp.h>

#include <memory>
#include <utility>
#include <vector>

#include "contenders/ucx_setup.hpp"
#include "loop/driver.hpp"
#include "loop/memory.hpp"

namespace farspan::bench {
namespace {

void check(ucs_status_t status, std::string_view action) {
  if (status == UCS_OK) return;
  fail(ErrorCode::system, "UCX cannot {}: {}", action, ucs_status_string(status));
}

/// A context with one worker. Destroying it closes the worker's endpoints.
class Worker {
 public:
  Worker() {
    use_ucx_on_loopback();
    ucp_params_t features{};
    features.field_mask = UCP_PARAM_FIELD_FEATURES;
    features.features = UCP_FEATURE_RMA;
    ucp_context_h context = nullptr;
    check(ucp_init(&features, nullptr, &context), "start on the loopback device");
    context_.reset(context);

    ucp_worker_params_t threading{};
    threading.field_mask = UCP_WORKER_PARAM_FIELD_THREAD_MODE;
    threading.thread_mode = UCS_THREAD_MODE_SINGLE;
    ucp_worker_h worker = nullptr;
    check(ucp_worker_create(context, &threading, &worker), "create a worker");
    worker_.reset(worker);
  }

  [[nodiscard]] ucp_context_h context() const { return context_.get(); }
  [[nodiscard]] ucp_worker_h get() const { return worker_.get(); }

 private:
  std::unique_ptr<ucp_context, void (*)(ucp_context_h)> context_{nullptr, ucp_cleanup};
  std::unique_ptr<ucp_worker, void (*)(ucp_worker_h)> worker_{nullptr, ucp_worker_destroy};
};

[[noreturn]] void serve(std::uint64_t working_set) {
  const Pages memory = huge_private(working_set);
  const Worker worker;

  ucp_mem_map_params_t range{};
  range.field_mask = UCP_MEM_MAP_PARAM_FIELD_ADDRESS | UCP_MEM_MAP_PARAM_FIELD_LENGTH;
  range.address = memory.data();
  range.length = working_set;
  ucp_mem_h registration = nullptr;
  check(ucp_mem_map(worker.context(), &range, &registration), "register memory");

  void* key = nullptr;
  std::size_t key_size = 0;
  check(ucp_rkey_pack(worker.context(), registration, &key, &key_size), "pack a key");
  ucp_address_t* address = nullptr;
  std::size_t address_size = 0;
  check(ucp_worker_get_address(worker.get(), &address, &address_size), "name the worker");
  announce(fmt::format("{} {} {}", to_hex(address, address_size), to_hex(key, key_size),
                       reinterpret_cast<std::uintptr_t>(memory.data())));
  ucp_worker_release_address(worker.get(), address);
  ucp_rkey_buffer_release(key);

  while (true) ucp_worker_progress(worker.get());
}

class Ucx final : public Contender {
 public:
  explicit Ucx(Words& server) {
    const auto address = from_hex(server.next("the server's worker address"));
    const auto packed_key = from_hex(server.next("the server's key"));
    base_ = server.next<std::uint64_t>("the server's base address");

    ucp_ep_params_t peer{};
    peer.field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS;
    peer.address = reinterpret_cast<const ucp_address_t*>(address.data());
    check(ucp_ep_create(worker_.get(), &peer, &endpoint_), "connect");
    ucp_rkey_h key = nullptr;
    check(ucp_ep_rkey_unpack(endpoint_, packed_key.data(), &key), "unpack the key");
    key_.reset(key);
    finish(ucp_ep_flush_nbx(endpoint_, &defaults_));
  }

  std::string version() override { return fmt::format("UCX {}", ucp_get_version_string()); }

  void begin(const Cell& cell) override {
    cell_ = cell;
    transfers_.assign(cell.depth, nullptr);
    flushes_.assign(cell.depth, nullptr);
  }

  void start(unsigned slot, std::span<const std::uint64_t> offsets, std::byte* buffer) override {
    const std::uint64_t remote = base_ + offsets[0];
    if (cell_.op == Op::read) {
      transfers_[slot] = ucp_get_nbx(endpoint_, buffer, cell_.size, remote, key_.get(), &defaults_);
      return;
    }
    // A put completes once its buffer is free. Only a flush says that it has arrived.
    transfers_[slot] = ucp_put_nbx(endpoint_, buffer, cell_.size, remote, key_.get(), &defaults_);
    if (cell_.ends_group(slot)) flushes_[slot] = ucp_ep_flush_nbx(endpoint_, &defaults_);
  }

  void wait(unsigned slot) override {
    finish(std::exchange(transfers_[slot], nullptr));
    if (cell_.op == Op::write) finish(std::exchange(flushes_[cell_.last_of_group(slot)], nullptr));
  }

 private:
  void finish(ucs_status_ptr_t request) const {
    if (request == nullptr) return;
    if (UCS_PTR_IS_ERR(request)) check(UCS_PTR_STATUS(request), "start an operation");
    ucs_status_t status = UCS_INPROGRESS;
    while ((status = ucp_request_check_status(request)) == UCS_INPROGRESS) {
      ucp_worker_progress(worker_.get());
    }
    ucp_request_free(request);
    check(status, "finish an operation");
  }

  Worker worker_;
  ucp_ep_h endpoint_ = nullptr;
  std::unique_ptr<ucp_rkey, void (*)(ucp_rkey_h)> key_{nullptr, ucp_rkey_destroy};
  std::uint64_t base_ = 0;
  ucp_request_param_t defaults_{};
  Cell cell_;
  std::vector<ucs_status_ptr_t> transfers_;
  std::vector<ucs_status_ptr_t> flushes_;
};

void run(Words& arguments) {
  const bool server = arguments.either("server", "client");
  const auto working_set = arguments.next<std::uint64_t>("the working set in bytes");
  if (server) serve(working_set);
  Ucx contender(arguments);
  take_turns(contender, working_set);
}

}  // namespace
}  // namespace farspan::bench

int main(int argc, char** argv) {
  return farspan::bench::run_program(argc, argv, farspan::bench::run);
}
