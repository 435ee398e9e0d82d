#include "collective/nccl_calls.hpp"

#include <future>
#include <thread>

#include "base/fail.hpp"
#include "base/log.hpp"
#include "base/system.hpp"
#include "base/units.hpp"
#include "device/cuda_driver.hpp"

namespace farspan::collective {
namespace {

constexpr Duration kPatienceAtTheEnd = 3s;

/// One call's worth of NCCL's functions. Data that is only moved goes as bytes.
class NcclWork {
 public:
  NcclWork(const Order& order, unsigned rank, unsigned size, nccl::Communicator communicator,
           Queue queue)
      : order_(order),
        rank_(rank),
        size_(size),
        communicator_(communicator),
        stream_(static_cast<cuda::Stream>(queue)) {}

  /// `input` stands for the order's.
  void put(const std::byte* input) const {
    const Signature& call = order_.call;
    const auto root = static_cast<int>(call.root);
    const bool is_even = call.count % size_ == 0;
    switch (call.collective) {
      case Collective::all_reduce:
        return check(api_.all_reduce(input, order_.output, call.count, type(), op(), communicator_,
                                     stream_));
      case Collective::reduce: return reduce(input, order_.output, order_.bytes, root);
      case Collective::broadcast: return broadcast(input, order_.output, order_.bytes, root);
      case Collective::send: return send(input, order_.bytes, root);
      case Collective::receive: return receive(order_.output, order_.bytes, root);
      case Collective::all_gather:
        if (!is_even) break;
        return check(api_.all_gather(input, order_.output, order_.bytes / size_, nccl::Type::uint8,
                                     communicator_, stream_));
      case Collective::reduce_scatter:
        if (!is_even) break;
        return check(api_.reduce_scatter(input, order_.output, call.count / size_, type(), op(),
                                         communicator_, stream_));
      default: break;
    }
    for (unsigned other = 0; other < size_; ++other) put_part(input, other);
  }

 private:
  void put_part(const std::byte* input, unsigned other) const {
    const Collective collective = order_.call.collective;
    const std::byte* const from = input + (order_.input_at(other) - order_.input);
    std::byte* const to = order_.output_at(other);
    const std::size_t bytes = order_.input_parts[other].size;
    const auto peer = static_cast<int>(other);
    if (collective == Collective::all_gather) return broadcast(from, to, bytes, peer);
    if (collective == Collective::reduce_scatter) return reduce(from, to, bytes, peer);
    const unsigned root = order_.call.root;
    const bool is_all = collective == Collective::all_to_all;
    const bool gathers = collective == Collective::gather;
    if (other == rank_ && (is_all || root == rank_) && from == to) return;
    if (is_all || (gathers ? other : rank_) == root) send(from, bytes, peer);
    if (is_all || (gathers ? rank_ : other) == root)
      receive(to, order_.output_parts[other].size, peer);
  }

  [[nodiscard]] nccl::Type type() const { return *nccl::type_of(order_.call.type); }
  [[nodiscard]] nccl::Operator op() const { return nccl::operator_of(order_.call.reduction); }
  static void check(nccl::Result result) { nccl::check(result, "start NCCL's work"); }

  void reduce(const std::byte* from, std::byte* to, std::size_t bytes, int root) const {
    check(api_.reduce(from, to, bytes / size_of(order_.call.type), type(), op(), root,
                      communicator_, stream_));
  }
  void broadcast(const std::byte* from, std::byte* to, std::size_t bytes, int root) const {
    check(api_.broadcast(from, to, bytes, nccl::Type::uint8, root, communicator_, stream_));
  }
  void send(const std::byte* from, std::size_t bytes, int peer) const {
    if (bytes != 0) check(api_.send(from, bytes, nccl::Type::uint8, peer, communicator_, stream_));
  }
  void receive(std::byte* to, std::size_t bytes, int peer) const {
    if (bytes != 0) check(api_.receive(to, bytes, nccl::Type::uint8, peer, communicator_, stream_));
  }

  const nccl::Library& api_ = nccl::library();
  const Order& order_;
  const unsigned rank_;
  const unsigned size_;
  nccl::Communicator communicator_;
  cuda::Stream stream_;
};

/// 0 for a buffer that this rank does not use.
std::size_t used_bytes(const std::byte* data, bool is_whole, const Cut& parts, const Order& order,
                       unsigned rank, unsigned size) {
  if (data == nullptr) return 0;
  if (!is_whole) return parts[rank].size;
  if (order.call.collective != Collective::all_to_all) return order.bytes;
  return parts[size - 1].offset + parts[size - 1].size;
}

}  // namespace

void NcclCalls::check(const Order& order, const CallOptions& options, unsigned rank,
                      unsigned size) const {
  device::Backend& backend = device::backend(options.device);
  (void)nccl::library();
  // NCCL launches from a thread of its own.
  device::check_is_one_queue(options.queue);
  if (has_started() && options.device != device_) {
    fail(ErrorCode::invalid_argument, "the buffers are on {}, and this rank's GPU is {}",
         options.device.name(), device_.name());
  }
  if (!has_started() && is_pairwise(order.call.collective)) {
    fail(ErrorCode::invalid_argument,
         "NCCL takes all ranks to start; give each its device when it joins, or make a collective "
         "on the GPUs first");
  }
  if (reduces(order.call.collective) && !nccl::type_of(order.call.type))
    fail(ErrorCode::unsupported, "NCCL cannot reduce {}", to_string(order.call.type));
  const std::size_t inputs =
      used_bytes(order.input, order.is_input_whole, order.input_parts, order, rank, size);
  const std::size_t outputs =
      used_bytes(order.output, order.is_output_whole, order.output_parts, order, rank, size);
  if (inputs != 0) backend.check({order.input, inputs});
  if (outputs != 0) backend.check({order.output, outputs});
  // A queue that is being captured is refused here, since a replay would skip the agreement.
  (void)backend.record(options.queue);
}

nccl::UniqueId NcclCalls::make_id() {
  nccl::UniqueId id{};
  nccl::check(nccl::library().get_unique_id(&id), "start NCCL");
  return id;
}

void NcclCalls::start(Device device, const nccl::UniqueId& id, unsigned rank, unsigned size,
                      Clock::time_point limit) {
  {
    const std::lock_guard lock(mutex_);
    const cuda::ContextScope scope(device.ordinal());
    nccl::Config config;
    device_ = device;
    if (!has_ended_) {
      nccl::check(nccl::library().init(&communicator_, static_cast<int>(size), id,
                                       static_cast<int>(rank), &config),
                  "start NCCL");
    }
  }
  settle(limit);
}

std::function<bool()> NcclCalls::enqueue(const Order& order, unsigned rank, unsigned size,
                                         Queue queue, Clock::time_point limit) {
  device::Backend& backend = device::backend(device_);
  const cuda::ContextScope scope(device_.ordinal());
  // NCCL would receive into what it has yet to send.
  const bool overlaps = order.call.collective == Collective::all_to_all &&
                        order.input == order.output && order.bytes != 0;
  const std::shared_ptr<Copy> copy = overlaps ? set_aside(order, queue) : nullptr;
  const std::byte* const input = copy ? copy->memory->data() : order.input;
  if (const std::lock_guard lock(mutex_); communicator_ != nullptr) {
    nccl::check(nccl::library().group_start(), "start NCCL's work");
    try {
      NcclWork(order, rank, size, communicator_, queue).put(input);
    } catch (const Error&) {
      nccl::library().group_end();
      throw;
    }
    nccl::check(nccl::library().group_end(), "start NCCL's work");
  }
  // Only then are its kernels in the queue.
  settle(limit);
  return [this, copy, event = std::shared_ptr(backend.record(queue))] {
    (void)is_settled();
    if (!event->fired()) return false;
    const std::lock_guard lock(mutex_);
    std::erase(copies_, copy);
    return true;
  };
}

std::shared_ptr<NcclCalls::Copy> NcclCalls::set_aside(const Order& order, Queue queue) {
  device::Backend& backend = device::backend(device_);
  auto copy = std::make_shared<Copy>();
  copy->memory = backend.allocate(order.bytes);
  const std::lock_guard lock(mutex_);
  if (communicator_ == nullptr) fail(ErrorCode::cancelled, "NCCL has been stopped");
  copies_.push_back(copy);
  cuda::check(cuda::driver().memcpy_on_device_async(cuda::address(copy->memory->data()),
                                                    cuda::address(order.input), order.bytes,
                                                    static_cast<cuda::Stream>(queue)),
              "copy the input");
  copy->made = backend.record(queue);
  return copy;
}

bool NcclCalls::is_settled() {
  const std::lock_guard lock(mutex_);
  if (communicator_ == nullptr) fail(ErrorCode::cancelled, "NCCL has been stopped");
  nccl::Result state = nccl::Result::success;
  nccl::check(nccl::library().get_async_error(communicator_, &state), "ask NCCL");
  nccl::check(state, "finish NCCL's work");
  return state == nccl::Result::success;
}

void NcclCalls::settle(Clock::time_point limit) {
  for (const Clock::time_point start = Clock::now(); !is_settled();) {
    const Clock::time_point now = Clock::now();
    if (now >= limit) fail(ErrorCode::timed_out, "NCCL has not connected its ranks in time");
    now - start < 1ms ? std::this_thread::yield() : std::this_thread::sleep_for(200us);
  }
}

void NcclCalls::end(nccl::Result (*how)(nccl::Communicator)) {
  const auto ended = std::make_shared<std::promise<void>>();
  const std::future<void> done = ended->get_future();
  std::unique_lock lock(mutex_);
  if (communicator_ == nullptr) return;
  std::thread thread = start_thread(
      "farspan-nccl", [how, ended, ordinal = device_.ordinal(), copies = std::exchange(copies_, {}),
                       communicator = std::exchange(communicator_, nullptr)] {
        cuda::clean_up(ordinal, [&](auto& /*driver*/) {
          how(communicator);
          for (const auto& copy : copies) {
            while (copy->made && !copy->made->fired()) std::this_thread::sleep_for(1ms);
          }
        });
        ended->set_value();
      });
  lock.unlock();
  if (done.wait_for(kPatienceAtTheEnd) == std::future_status::ready) return thread.join();
  log::warning(
      "NCCL has not stopped on {}, so a failed call's buffers are in use until its queue "
      "has drained",
      device_.name());
  thread.detach();
}

void NcclCalls::abort() {
  std::unique_lock lock(mutex_);
  has_ended_ = true;
  if (communicator_ == nullptr) return;
  lock.unlock();
  end(nccl::library().abort);
}

void NcclCalls::finish() {
  try {
    std::unique_lock lock(mutex_);
    if (communicator_ != nullptr) {
      const cuda::ContextScope scope(device_.ordinal());
      nccl::check(nccl::library().finalize(communicator_), "end NCCL");
      lock.unlock();
      settle(Clock::now() + 5s);
      end(nccl::library().destroy);
    }
  } catch (const Error&) {  // Then it is stopped.
  }
  abort();
}

}  // namespace farspan::collective
