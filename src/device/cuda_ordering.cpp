#include "device/cuda_ordering.hpp"

#include <atomic>
#include <cstring>
#include <deque>

#include "base/fail.hpp"
#include "device/cuda_driver.hpp"

namespace farspan::device {

using cuda::Result;

class CudaEvents::Recorded final : public Event {
 public:
  explicit Recorded(CudaEvents& owner) : owner_(owner), event_(owner.take()) {}
  Recorded(const Recorded&) = delete;
  Recorded& operator=(const Recorded&) = delete;

  // It need not have fired: recording it again replaces what it stands for.
  ~Recorded() override {
    cuda::clean_up(owner_.ordinal_,
                   [&](const cuda::Driver& /*driver*/) { owner_.give_back(event_); });
  }

  [[nodiscard]] cuda::Event get() const { return event_; }

  bool fired() override {
    if (fired_) return true;
    const cuda::ContextScope scope(owner_.ordinal_);
    const Result result = cuda::driver().event_query(event_);
    if (result == Result::not_ready) return false;
    cuda::check(result, "finish the work in a CUDA stream");
    fired_ = true;
    return true;
  }

 private:
  CudaEvents& owner_;
  cuda::Event event_;
  std::atomic<bool> fired_{false};
};

std::unique_ptr<Event> CudaEvents::record(Queue queue) {
  const cuda::ContextScope scope(ordinal_);
  const auto& driver = cuda::driver();
  auto* const stream = static_cast<cuda::Stream>(queue);

  // A captured event never fires, and asking whether it has would ruin the capture.
  auto capture = cuda::CaptureStatus::none;
  Result result = driver.stream_is_capturing(stream, &capture);
  if (result == Result::stream_capture_implicit || capture != cuda::CaptureStatus::none) {
    fail(ErrorCode::invalid_argument,
         "the queue is part of a CUDA graph that is being captured, which cannot hold transfers");
  }
  auto event = std::make_unique<Recorded>(*this);
  if (result == Result::success) result = driver.event_record(event->get(), stream);
  if (result == Result::invalid_handle) {
    fail(ErrorCode::invalid_argument, "the queue is not a stream of the primary context of cuda:{}",
         ordinal_);
  }
  cuda::check(result, "record a CUDA event");
  return event;
}

cuda::Event CudaEvents::handle_of(const Event& event) {
  return static_cast<const Recorded&>(event).get();
}

cuda::Event CudaEvents::take() {
  cuda::Event event = nullptr;
  {
    const std::lock_guard lock(mutex_);
    if (!spare_.empty()) {
      event = spare_.back();
      spare_.pop_back();
      return event;
    }
  }
  cuda::check(cuda::driver().event_create(&event, cuda::kEventDisableTiming),
              "create a CUDA event");
  return event;
}

void CudaEvents::give_back(cuda::Event event) {
  const std::lock_guard lock(mutex_);
  spare_.push_back(event);
}

namespace {

class CudaCopier final : public Copier {
 public:
  CudaCopier(int ordinal, Direction direction, CudaEvents& events, cuda::Priority priority)
      : ordinal_(ordinal), direction_(direction), events_(events), stream_(ordinal, priority) {}

  [[nodiscard]] cuda::Stream stream() const { return stream_.get(); }

  void copy(void* destination, const void* source, std::size_t size) override {
    if (size == 0) return;
    const cuda::ContextScope scope(ordinal_);
    const auto& driver = cuda::driver();
    if (direction_ == Direction::to_device) {
      cuda::check(
          driver.memcpy_to_device_async(cuda::address(destination), source, size, stream_.get()),
          "copy to the device");
    } else {
      cuda::check(
          driver.memcpy_to_host_async(destination, cuda::address(source), size, stream_.get()),
          "copy from the device");
    }
  }

  std::uint64_t mark() override {
    try {
      pending_.push_back(events_.record(stream_.get()));
    } catch (...) {
      settle();
      throw;
    }
    return reached_ + pending_.size();
  }

  std::uint64_t reached() override {
    try {
      for (; !pending_.empty() && pending_.front()->fired(); ++reached_) pending_.pop_front();
    } catch (...) {
      settle();
      throw;
    }
    return reached_;
  }

 private:
  /// Returns once no copy is running. If the context has died, none is.
  void settle() noexcept {
    cuda::clean_up(ordinal_,
                   [&](const cuda::Driver& driver) { driver.stream_synchronize(stream_.get()); });
    reached_ += pending_.size();
    pending_.clear();
  }

  int ordinal_;
  Direction direction_;
  CudaEvents& events_;
  cuda::OwnedStream stream_;
  std::uint64_t reached_ = 0;
  std::deque<std::unique_ptr<Event>> pending_;  // The marks after reached_.
};

/// Its priority lets the kernel in between the thread blocks of the program's own kernels.
class CudaSummer final : public Summer {
 public:
  CudaSummer(int ordinal, const CudaSumKernel& kernel, CudaEvents& events)
      : kernel_(kernel), copier_(ordinal, Direction::to_device, events, cuda::Priority::highest) {}

  void copy(void* destination, const void* source, std::size_t size) override {
    copier_.copy(destination, source, size);
  }
  void sum(const std::byte* data, std::size_t stride, std::size_t blocks,
           std::uint32_t* sums) override {
    kernel_.launch(copier_.stream(), data, stride, blocks, sums);
  }
  std::uint64_t mark() override { return copier_.mark(); }
  std::uint64_t reached() override { return copier_.reached(); }

 private:
  const CudaSumKernel& kernel_;
  CudaCopier copier_;
};

/// Peers' memory is mapped for this device, so a copy on its stream reaches all of them.
class CudaMover final : public Mover {
 public:
  explicit CudaMover(int ordinal) : ordinal_(ordinal), stream_(ordinal) {}

  void move(Device to, void* destination, Device from, const void* source,
            std::size_t size) override {
    if (to.is_host() && from.is_host()) {
      finish();
      std::memcpy(destination, source, size);
      return;
    }
    const cuda::ContextScope scope(ordinal_);
    const auto& driver = cuda::driver();
    const cuda::Address target = cuda::address(destination);
    const cuda::Address origin = cuda::address(source);
    Result result = Result::success;
    if (from.is_host()) {
      result = driver.memcpy_to_device_async(target, source, size, stream_.get());
    } else if (to.is_host()) {
      result = driver.memcpy_to_host_async(destination, origin, size, stream_.get());
    } else {
      result = driver.memcpy_on_device_async(target, origin, size, stream_.get());
    }
    if (result == Result::success) return;
    driver.stream_synchronize(stream_.get());
    cuda::check(result, fmt::format("copy from {} to {}", from.name(), to.name()));
  }

  void finish() override { stream_.synchronize(); }

 private:
  int ordinal_;
  cuda::OwnedStream stream_;
};

}  // namespace

std::unique_ptr<Mover> make_cuda_mover(int ordinal) { return std::make_unique<CudaMover>(ordinal); }

std::unique_ptr<Copier> make_cuda_copier(int ordinal, Direction direction, CudaEvents& events) {
  return std::make_unique<CudaCopier>(ordinal, direction, events, cuda::Priority::normal);
}

std::unique_ptr<Summer> make_cuda_summer(int ordinal, const CudaSumKernel& kernel,
                                         CudaEvents& events) {
  return std::make_unique<CudaSummer>(ordinal, kernel, events);
}

}  // namespace farspan::device
