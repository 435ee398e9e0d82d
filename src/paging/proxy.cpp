#include "paging/proxy.hpp"

#include "base/fail.hpp"
#include "base/system.hpp"
#include "paging/uses.hpp"

namespace farspan::paging {
namespace {

/// A batch is answered as a whole, so a larger one would keep its first lines waiting.
constexpr std::uint64_t kBatchBytes = 512_KiB;
constexpr std::size_t kBatchLines = 128;

}  // namespace

Proxy::Proxy(client::Region& region, const kernel::Lines& lines)
    : region_(region), lines_(lines), thread_(start_thread("farspan-proxy", [this] { run(); })) {}

void Proxy::stop() noexcept {
  is_stopping_ = true;
  if (thread_.joinable()) thread_.join();
}

void Proxy::run() noexcept {
  for (Poller poller(*region_.pool().settings().spin); !is_stopping_;) {
    const bool has_taken = take_requests();
    if (reap() || has_taken) {
      poller.note_work();
    } else if (flying_.empty()) {
      poller.pause();
    } else {
      flying_.front().transfer->wait_until(Clock::now() + poll_pause(poller.idle_time()));
    }
  }
  for (const Batch& batch : flying_) {
    batch.writes ? static_cast<void>(batch.transfer->wait_until()) : batch.transfer->cancel();
  }
  reap();
}

bool Proxy::take_requests() {
  const kernel::Ring& ring = lines_.ring;
  const std::size_t most =
      std::clamp<std::size_t>(kBatchBytes >> lines_.line_shift, 1, kBatchLines);
  Batch reads{.writes = false};
  Batch writes{.writes = true};
  while (reads.lines.size() < most && writes.lines.size() < most) {
    const kernel::Word slot = ring.slots[next_ticket_ % ring.docks].load();
    if (!kernel::Request::is_of_lap(slot, ring.lap_of(next_ticket_))) break;
    kernel::Request request = kernel::Request::unpack(slot);
    request.dock %= ring.docks;  // A stray store by a kernel must not lead us astray.
    // A line is written twice at once if the first thread has given up. That keeps their order.
    const auto is_same = [&](const Asked& other) { return other.request.line == request.line; };
    if (request.writes && std::ranges::any_of(writes.lines, is_same)) break;
    (request.writes ? writes : reads).lines.push_back({next_ticket_++, request});
  }
  const bool has_any = !reads.lines.empty() || !writes.lines.empty();
  start(reads);
  start(writes);
  return has_any;
}

void Proxy::start(Batch& batch) {
  if (batch.lines.empty()) return;
  flying_lines_ += batch.lines.size();
  try {
    batch.writes ? region_.check_lease() : region_.check_access(false);
    std::vector<client::Item> items;
    items.reserve(batch.lines.size());
    for (const auto& [ticket, request] : batch.lines) {
      const std::uint64_t offset = std::uint64_t{request.line} << lines_.line_shift;
      if (offset >= lines_.size || (request.writes && !region_.is_writable())) {
        fail(ErrorCode::protocol, "a kernel has overwritten the array's ring");
      }
      items.push_back({offset, lines_.dock_at(request.dock),
                       std::min<std::uint64_t>(lines_.line_bytes(), lines_.size - offset)});
    }
    // Lines that share a block then share its transfer.
    std::ranges::sort(items, {}, &client::Item::offset);
    batch.transfer = region_.start(items, {.writes = batch.writes});
  } catch (const std::exception&) {
    return answer(batch, current_error());
  }
  if (!batch.transfer) return answer(batch, std::nullopt);
  flying_.push_back(std::move(batch));
}

bool Proxy::reap() {
  return flying_.remove_if([&](const Batch& batch) {
    if (!batch.transfer->done()) return false;
    std::optional<Error> failure;
    try {
      batch.transfer->check();
    } catch (const Error& error) {
      failure = error;
    }
    answer(batch, failure);
    return true;
  }) != 0;
}

void Proxy::answer(const Batch& batch, const std::optional<Error>& failure) {
  {
    const std::lock_guard lock(mutex_);
    stats_.most_in_flight = std::max(stats_.most_in_flight, flying_lines_);
    if (failure) {
      failure_ = failure;
    } else {
      (batch.writes ? stats_.lines_written : stats_.lines_fetched) += batch.lines.size();
      ++stats_.batches;
    }
  }
  flying_lines_ -= batch.lines.size();
  for (const auto& [ticket, request] : batch.lines) {
    lines_.ring.answers[request.dock].store(kernel::answer_to(ticket, failure.has_value()));
  }
}

std::optional<Error> Proxy::failure() const {
  const std::lock_guard lock(mutex_);
  return failure_;
}

ArrayStats Proxy::stats() const {
  const std::lock_guard lock(mutex_);
  return stats_;
}

}  // namespace farspan::paging
