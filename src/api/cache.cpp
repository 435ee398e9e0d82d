#include "paging/cache.hpp"

#include "api/handle.hpp"
#include "base/fail.hpp"
#include "farspan/region.hpp"

namespace farspan {

/// It keeps the cache's state, and with it the frames.
struct Pin::State {
  std::shared_ptr<paging::Cache> cache{};  // Null until it holds anything.
  paging::Cache::Hold hold{};

  ~State() {
    if (cache && !cache->is_inherited()) cache->let_go(hold);
  }
};

Pin::Pin(const std::shared_ptr<State>& state, Range range)
    : bytes_(state, state->hold.data), state_(state.get()), range_(range) {}

void Pin::use_in(Queue queue) const { usable(state_->cache).use_in(state_->hold, queue); }

void Pin::commit() const { usable(state_->cache).commit(state_->hold); }

Cache Region::cache(const CacheOptions& options) const {
  usable(state_);
  return with_context([&] { return "cannot cache " + state_->describe(); },
                      [&] { return Cache(make_process_local<paging::Cache>(state_, options)); });
}

Cache::Cache(std::shared_ptr<paging::Cache> state) : state_(std::move(state)) {}

Cache& Cache::operator=(Cache&& other) noexcept {
  if (this != &other) {
    const Cache replaced(std::move(*this));
    state_ = std::move(other.state_);
  }
  return *this;
}

Cache::~Cache() {
  if (state_ && !state_->is_inherited()) state_->close();
}

Pin Cache::pin(std::uint64_t offset, std::uint64_t size, const PinOptions& options) {
  const auto pinned = std::make_shared<Pin::State>();
  pinned->hold = {{offset, size}, options.mode == Mode::write};
  usable(state_).pin(pinned->hold, options.queue, options.deadline);
  pinned->cache = state_;
  return {pinned, {offset, size}};
}

void Cache::gather(std::span<const ReadItem> items, Queue queue, Deadline deadline) {
  usable(state_).gather(items, queue, deadline);
}

void Cache::read(std::uint64_t offset, Buffer destination, Queue queue, Deadline deadline) {
  const ReadItem item{offset, destination};
  gather({&item, 1}, queue, deadline);
}

void Cache::hint(Hint hint, std::uint64_t offset, std::uint64_t size) {
  usable(state_).hint(hint, {offset, size});
}

std::byte* Cache::address() const { return usable(state_).address(); }

std::uint64_t Cache::page_bytes() const { return usable(state_).page_bytes(); }

CacheStats Cache::stats() const { return usable(state_).stats(); }

void Cache::close() {
  usable(state_).close();
  if (const auto& loss = state_->loss()) throw Error(*loss);
}

}  // namespace farspan
