#include <cstring>

#include "bindings.hpp"
#include "borrowed.hpp"

namespace farspan::python {
namespace {

/// A transfer, and the Python objects that it reads or fills.
class Pending {
 public:
  Pending(Transfer transfer, std::vector<Borrowed> buffers, bool writes)
      : transfer_(std::move(transfer)), buffers_(std::move(buffers)), writes_(writes) {}
  Pending(const Pending&) = delete;
  Pending& operator=(const Pending&) = delete;

  /// A write is carried through, since its caller may rely on `flush`. A read is cancelled.
  ~Pending() {
    const Unlocked unlocked;
    try {
      if (writes_) transfer_.wait();
    } catch (const Error&) {  // The region's `flush` reports it.
    }
    transfer_ = {};
  }

  bool wait_for(Seconds seconds) {
    const auto slice = [this](Duration limit) { return transfer_.wait_for(limit); };
    if (!is_done_ && wait_interruptibly(slice, seconds)) end();
    return is_done_;
  }

  void cancel() {
    {
      const Unlocked unlocked;
      transfer_.cancel();
    }
    end();
  }

  [[nodiscard]] const Transfer& transfer() const { return transfer_; }

 private:
  void end() {
    is_done_ = true;
    std::exchange(buffers_, {});  // Releasing one may run Python code that comes back here.
  }

  Transfer transfer_;
  std::vector<Borrowed> buffers_;
  const bool writes_;
  bool is_done_ = false;
};

template <class Item>
Pending* start(const Held<Region>& self, const nb::iterable& pairs, std::uintptr_t queue,
               Seconds timeout, bool background, bool prefetches) {
  constexpr bool kWrites = std::is_same_v<Item, WriteItem>;
  std::vector<Borrowed> buffers;
  std::vector<Item> items;
  std::optional<Device> device;
  for (const nb::handle pair : pairs) {
    if (!(nb::isinstance<nb::tuple>(pair) || nb::isinstance<nb::list>(pair)) ||
        nb::len(pair) != 2) {
      fail(ErrorCode::invalid_argument, "item {} is not a pair of offset and buffer", items.size());
    }
    const std::uint64_t offset = to_offset(pair[0]);
    const Borrowed& borrowed = buffers.emplace_back(pair[1], !kWrites, to_queue(queue));
    const Buffer buffer = borrowed.buffer();
    items.push_back({offset, {buffer.data(), buffer.size()}});
    if (device.value_or(borrowed.device()) != borrowed.device()) {
      fail(ErrorCode::invalid_argument, "one transfer cannot have buffers on both {} and {}",
           device->name(), borrowed.device().name());
    }
    device = borrowed.device();
  }
  const TransferOptions options{.device = device.value_or(Device()),
                                .queue = device ? to_queue(queue) : nullptr,
                                .deadline = deadline_in(timeout),
                                .background = background,
                                .priority = prefetches ? Priority::prefetch : Priority::demand};
  Transfer transfer;
  {
    const Unlocked unlocked;
    if constexpr (kWrites) {
      transfer = self.get()->scatter(items, options);
    } else {
      transfer = self.get()->gather(items, options);
    }
  }
  return new Pending(std::move(transfer), std::move(buffers), kWrites);
}

/// `offsets` holds one std::uint64_t for each of the equal parts of `rows`.
Pending* gather_rows(const Held<Region>& self, nb::handle offsets, nb::handle rows,
                     std::uintptr_t queue) {
  const Borrowed table(offsets, false, nullptr);
  std::vector<Borrowed> buffers;
  const Buffer buffer = buffers.emplace_back(rows, true, to_queue(queue)).buffer();
  const std::size_t count = table.buffer().size() / sizeof(std::uint64_t);
  const std::size_t size = count == 0 ? 0 : buffer.size() / count;
  if (!table.device().is_host() || size * count != buffer.size()) {
    fail(ErrorCode::invalid_argument, "{} bytes are not {} rows", buffer.size(), count);
  }
  const TransferOptions options{
      .device = buffers[0].device(), .queue = to_queue(queue), .background = true};
  Transfer transfer;
  {
    const Unlocked unlocked;
    std::vector<ReadItem> items;
    for (std::size_t i = 0; i < count; ++i) {
      std::uint64_t offset = 0;
      std::memcpy(&offset, table.buffer().data() + i * sizeof offset, sizeof offset);
      ReadItem* const last = items.empty() ? nullptr : &items.back();
      if (last != nullptr && last->offset + last->buffer.size() == offset) {
        last->buffer = {last->buffer.data(), last->buffer.size() + size};
      } else {
        items.push_back({offset, {buffer.data() + i * size, size}});
      }
    }
    transfer = self.get()->gather(items, options);
  }
  return new Pending(std::move(transfer), std::move(buffers), false);
}

nb::bytes read(const Held<Region>& self, std::uint64_t offset, std::uint64_t size,
               Seconds timeout) {
  Region& region = *self.get();
  const TransferOptions options{.deadline = deadline_in(timeout)};
  // A range outside the region is refused before the buffer is looked at, so it needs none.
  const auto length = static_cast<Py_ssize_t>(size <= region.size() ? size : 0);
  auto bytes = nb::steal<nb::bytes>(PyBytes_FromStringAndSize(nullptr, length));
  if (!bytes.is_valid()) throw nb::python_error();
  const Buffer buffer(bytes.size() == size ? PyBytes_AsString(bytes.ptr()) : nullptr, size);
  Transfer transfer;
  {
    const Unlocked unlocked;
    transfer = region.read(offset, buffer, options);
  }
  Pending pending(std::move(transfer), {}, false);
  pending.wait_for({});
  pending.transfer().wait();
  return bytes;
}

std::optional<std::pair<double, double>> times(const Pending& self) {
  const auto times = self.transfer().times();
  if (!times) return std::nullopt;
  return std::pair{to_seconds(times->started.time_since_epoch()),
                   to_seconds(times->finished.time_since_epoch())};
}

}  // namespace

std::uint64_t to_offset(nb::handle value) {
  const nb::object number = nb::steal(PyNumber_Index(value.ptr()));
  const std::uint64_t offset = number.is_valid() ? PyLong_AsUnsignedLongLong(number.ptr()) : 0;
  if (PyErr_Occurred() == nullptr) return offset;
  PyErr_Clear();
  fail(number.is_valid() ? ErrorCode::out_of_range : ErrorCode::invalid_argument,
       "an offset is a whole number of bytes from 0, not {}", nb::repr(value).c_str());
}

void bind_transfers(nb::module_& module, RegionClass& region) {
  nb::class_<Notifier>(module, "Notifier")
      .def(nb::init<>())
      .def("fileno", &Notifier::fd)
      .def("take", &Notifier::take);

  nb::class_<Pending>(module, "Transfer")
      .def("wait_for", &Pending::wait_for)
      .def("cancel", &Pending::cancel)
      .def("check", [](const Pending& self) { self.transfer().wait(); })
      .def("notify", [](const Pending& self, const Notifier& notifier,
                        std::uint64_t tag) { self.transfer().notify(notifier, tag); })
      .def("times", &times);

  region.def("gather", &start<ReadItem>)
      .def("scatter", &start<WriteItem>)
      .def("gather_rows", &gather_rows)
      .def("read", &read);
}

}  // namespace farspan::python
