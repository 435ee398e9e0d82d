#include "farspan/region.hpp"

#include "api/handle.hpp"
#include "api/terms.hpp"
#include "base/fail.hpp"
#include "client/region.hpp"
#include "paging/stream.hpp"

namespace farspan {

/// Checks what the caller passed, and starts it.
template <class Item>
Transfer Region::start(std::span<const Item> items, const TransferOptions& options) const {
  constexpr bool kWrites = std::is_same_v<Item, WriteItem>;
  client::Region& region = usable(state_);
  region.check_access(kWrites);

  client::Item one;
  std::vector<client::Item> many(items.size() > 1 ? items.size() : 0);
  client::Item* const checked = many.empty() ? &one : many.data();
  std::size_t count = 0;
  for (const auto& [offset, buffer] : items) {
    region.check_range(offset, buffer.size());
    if (buffer.size() == 0) continue;
    if (buffer.data() == nullptr) {
      fail(ErrorCode::invalid_argument, "the buffer for offset {} of {} is null", offset,
           region.describe());
    }
    checked[count++] = {offset, const_cast<std::byte*>(buffer.data()), buffer.size()};
  }

  client::Terms terms = client::terms_for(options);
  terms.writes = kWrites;
  if (kWrites) region.have_lodgers_make_way({checked, count});
  auto operation = region.start({checked, count}, std::move(terms));
  return operation ? Transfer(state_, std::move(operation)) : Transfer();
}

Region::Region(std::shared_ptr<client::Region> state) : state_(std::move(state)) {}

std::string Region::name() const { return usable(state_).name(); }

std::uint64_t Region::id() const { return usable(state_).id(); }

std::uint64_t Region::size() const { return usable(state_).size(); }

Redundancy Region::redundancy() const { return usable(state_).atlas().redundancy(); }

Mode Region::mode() const { return usable(state_).is_writable() ? Mode::write : Mode::read; }

Transfer Region::read(std::uint64_t offset, Buffer destination,
                      const TransferOptions& options) const {
  const ReadItem item{offset, destination};
  return start<ReadItem>({&item, 1}, options);
}

Transfer Region::write(std::uint64_t offset, ConstBuffer source, const TransferOptions& options) {
  const WriteItem item{offset, source};
  return start<WriteItem>({&item, 1}, options);
}

Transfer Region::gather(std::span<const ReadItem> items, const TransferOptions& options) const {
  return start(items, options);
}

Transfer Region::scatter(std::span<const WriteItem> items, const TransferOptions& options) {
  return start(items, options);
}

Stream Region::stream(const StreamOptions& options) const {
  usable(state_);
  if (options.device.is_host() && options.queue != nullptr) {
    fail(ErrorCode::invalid_argument,
         "a queue was given for a stream on the host; set the device too");
  }
  return Stream(make_process_local<paging::Stream>(state_, options));
}

void Region::flush(Deadline deadline) {
  usable(state_).check_access(false);
  state_->flush(deadline);
}

void Region::refresh(Deadline deadline) { usable(state_).refresh(deadline); }

void Region::grow(std::uint64_t size, Deadline deadline) { usable(state_).grow(size, deadline); }

void Region::publish(std::string_view name, Deadline deadline) {
  client::Region& region = usable(state_);
  protocol::check_name(name);
  region.publish(name, deadline);
}

void Region::close(Deadline deadline) { usable(state_).close(deadline); }

}  // namespace farspan
