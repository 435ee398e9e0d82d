#include "paging/mapping.hpp"

#include "base/fail.hpp"
#include "base/system.hpp"
#include "paging/fault_server.hpp"

namespace farspan::paging {

Mapping::Mapping(std::shared_ptr<client::Region> region, const MapOptions& options,
                 std::optional<std::uint64_t> anonymous_bytes)
    : is_anonymous_(anonymous_bytes.has_value()),
      size_(anonymous_bytes.value_or(region->size())),
      region_(std::move(region)) {
  region_->check_access(options.mode == Mode::write);
  server_ = std::make_unique<FaultServer>(region_, options, size_, is_anonymous_, stats_);
  serves_system_calls_ = server_->serves_system_calls();
  if (!serves_system_calls_) {
    log::info("system calls on absent pages of the mapping of {} will fail with EFAULT",
              region_->describe());
  }
  data_ = server_->space().data();
  region_->move_in(*this, true);
  try {
    thread_ = start_thread("farspan-faults", [this, &server = *server_] { server.run(mutex_); });
  } catch (const Error&) {
    region_->move_out(*this);
    throw;
  }
}

Mapping::~Mapping() {
  const std::shared_ptr<client::Region> region = region_;
  try {
    close();
  } catch (const std::exception&) {
    const Error error = current_error();
    log::warning("changes to a mapping are lost: {}", error.what());
    region->writes().note_failure(error);
  }
}

FaultServer& Mapping::server(Range range) const {
  if (!server_) fail(ErrorCode::invalid_argument, "the mapping is closed");
  if (range.offset > size_ || range.size > size_ - range.offset) {
    fail(ErrorCode::out_of_range,
         "{} bytes at offset {} are outside the mapping, which has {} bytes", range.size,
         range.offset, size_);
  }
  return *server_;
}

void Mapping::hint(Hint hint, Range range) {
  const std::lock_guard lock(mutex_);
  server(range).hint(hint, range);
}

void Mapping::discard(Range range) {
  const std::lock_guard lock(mutex_);
  const std::size_t page_bytes = server(range).space().page_bytes();
  if (!is_anonymous_) {
    fail(ErrorCode::invalid_argument,
         "only a mapping from Pool::map can discard; write zeros instead");
  }
  if (range.offset % page_bytes != 0 ||
      (range.size % page_bytes != 0 && range.offset + range.size != size_)) {
    fail(ErrorCode::invalid_argument,
         "cannot discard {} bytes at offset {}: they are not whole pages of {} bytes", range.size,
         range.offset, page_bytes);
  }
  server_->discard(Extent::around(range, page_bytes));
}

void Mapping::start_write_backs(Deadline /*deadline*/) {
  if (is_anonymous_) return;
  const std::lock_guard lock(mutex_);
  if (const auto failure = server_->start_write_backs(server_->space().all())) {
    region_->writes().note_failure(*failure);
  }
}

void Mapping::make_way(std::span<const client::Item> items) {
  const std::byte* begin = data_;
  const auto is_mapped = [&](const client::Item& item) {
    return item.data >= begin && item.data < begin + size_;
  };
  if (begin == nullptr || std::none_of(items.begin(), items.end(), is_mapped)) return;
  // Writes wait for each other by whole rows.
  const std::uint64_t row = codec::row_blocks(region_->atlas().redundancy()) * codec::kBlockBytes;
  const std::lock_guard lock(mutex_);
  for (const client::Item& item : items) {
    const std::uint64_t from = item.offset - item.offset % row;
    server_->start_write_backs(
        Extent::around({from, round_up(item.end(), row) - from}, server_->space().page_bytes()));
  }
}

void Mapping::drop_clean() {
  const std::lock_guard lock(mutex_);
  server_->drop_clean();
}

void Mapping::flush(Deadline deadline) {
  std::unique_lock lock(mutex_);
  const bool stores = server().writes() && !is_anonymous_;
  const std::shared_ptr<client::Region> region = region_;
  lock.unlock();
  if (stores) region->flush(deadline);
}

void Mapping::close() {
  const std::lock_guard closing(closing_mutex_);
  if (!thread_.joinable()) return;
  try {
    flush({});
  } catch (const std::exception&) {
    stop();
    throw;
  }
  stop();
}

void Mapping::stop() noexcept {
  std::unique_lock lock(mutex_);
  data_ = nullptr;
  server_->stop();
  lock.unlock();
  thread_.join();
  region_->move_out(*this);
  lock.lock();
  server_.reset();
  const std::shared_ptr<client::Region> last = std::move(region_);
  lock.unlock();
}

MapStats Mapping::stats() const {
  const std::lock_guard lock(mutex_);
  MapStats stats = stats_;
  if (server_)
    stats.resident_bytes = server_->space().table().present() * server_->space().page_bytes();
  return stats;
}

}  // namespace farspan::paging
