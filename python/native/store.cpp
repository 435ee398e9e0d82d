#include <map>

#include "base/text.hpp"
#include "bindings.hpp"
#include "borrowed.hpp"

namespace farspan::python {
namespace {

/// What Python gave for a batch. A key or buffer that is of no use fails that key alone.
class Given {
 public:
  Given(const nb::list& keys, std::uintptr_t queue) : queue_(to_queue(queue)) {
    for (const nb::handle key : keys) {
      attempt(keys_.size(), [&] { keys_.push_back(key_of(key)); });
      if (!refusals_.empty() && refusals_.rbegin()->first == keys_.size()) keys_.emplace_back();
    }
  }

  [[nodiscard]] static std::string key_of(nb::handle key) {
    if (nb::isinstance<nb::bytes>(key)) return to_text(nb::borrow<nb::bytes>(key));
    Py_ssize_t size = 0;
    const char* text =
        nb::isinstance<nb::str>(key) ? PyUnicode_AsUTF8AndSize(key.ptr(), &size) : nullptr;
    if (text != nullptr) return {text, static_cast<std::size_t>(size)};
    PyErr_Clear();
    fail(ErrorCode::invalid_argument, "a key is bytes or valid text, not {}",
         quote(nb::repr(key).c_str()));
  }

  [[nodiscard]] std::vector<std::string_view> keys() const { return {keys_.begin(), keys_.end()}; }

  /// `fill(item, value)` is called for each key.
  template <class Item, class Fill>
  std::vector<Item> items(const nb::list& values, Fill fill) {
    if (values.size() != keys_.size())
      fail(ErrorCode::invalid_argument, "there are {} keys, and buffers for {}", keys_.size(),
           values.size());
    std::vector<Item> all(keys_.size());
    for (std::size_t i = 0; i < all.size(); ++i) {
      attempt(i, [&] {
        with_context([&] { return "key " + quote(keys_[i]); }, [&] { fill(all[i], values[i]); });
        all[i].key = keys_[i];
      });
    }
    return all;
  }

  template <class Buffers>
  void borrow_all(nb::handle value, bool writable, Buffers& buffers) {
    if (!nb::isinstance<nb::list>(value) && !nb::isinstance<nb::tuple>(value))
      return buffers.push_back(borrow(value, writable));
    for (const nb::handle each : value) buffers.push_back(borrow(each, writable));
  }

  Buffer borrow(nb::handle object, bool writable) {
    const Borrowed& borrowed = buffers_.emplace_back(object, writable, queue_);
    if (device_.value_or(borrowed.device()) != borrowed.device()) {
      fail(ErrorCode::invalid_argument, "one batch cannot have buffers on both {} and {}",
           device_->name(), borrowed.device().name());
    }
    device_ = borrowed.device();
    return borrowed.buffer();
  }

  [[nodiscard]] TransferOptions options(Seconds timeout) const {
    return {.device = device_.value_or(Device()),
            .queue = device_ ? queue_ : nullptr,
            .deadline = deadline_in(timeout)};
  }

  [[nodiscard]] const std::map<std::size_t, Error>& refusals() const { return refusals_; }
  /// Releasing one may run Python code that comes back here.
  void release() { std::exchange(buffers_, {}); }

 private:
  template <class Step>
  void attempt(std::size_t index, Step step) {
    try {
      step();
    } catch (const Error& error) {
      refusals_.try_emplace(index, error);
    }
  }

  Queue queue_;
  std::vector<std::string> keys_;
  std::vector<Borrowed> buffers_;
  std::optional<Device> device_;
  /// The library is given an empty key for these.
  std::map<std::size_t, Error> refusals_;
};

class PendingBatch {
 public:
  /// `start` makes the batch, without the interpreter's lock.
  template <class Start>
  PendingBatch(Given& given, bool is_get, Start start) : is_get_(is_get) {
    {
      const Unlocked unlocked;
      batch_ = start();
    }
    given_.emplace(std::move(given));
  }
  PendingBatch(const PendingBatch&) = delete;
  PendingBatch& operator=(const PendingBatch&) = delete;

  ~PendingBatch() {
    const Unlocked unlocked;
    try {
      if (!is_get_ && !is_done_ && !was_interrupted_) batch_.wait();
    } catch (const Error&) {  // It is the parent process's.
    }
    batch_ = {};
  }

  bool wait_for(Seconds seconds) {
    const auto slice = [this](Duration limit) { return batch_.wait_for(limit); };
    was_interrupted_ = true;
    if (!is_done_ && (seconds == 0.0 ? batch_.ready() : wait_interruptibly(slice, seconds))) end();
    was_interrupted_ = false;
    return is_done_;
  }

  void cancel() {
    {
      const Unlocked unlocked;
      batch_.cancel();
    }
    end();
  }

  [[nodiscard]] const Batch& batch() const { return batch_; }

  [[nodiscard]] nb::tuple results() const {
    const std::array words{nb::str("hit"), nb::str("miss"), nb::str("stored"), nb::str("failed")};
    nb::list statuses;
    nb::list sizes;
    nb::list copies;
    nb::dict errors;
    for (const KeyResult& result : batch_.wait()) {
      const std::size_t index = statuses.size();
      if (result.error) {
        const auto own = given_->refusals().find(index);
        errors[nb::int_(index)] =
            to_python(own != given_->refusals().end() ? own->second : *result.error);
      }
      statuses.append(words.at(static_cast<std::size_t>(result.status)));
      sizes.append(result.size);
      copies.append(result.copies);
    }
    return nb::make_tuple(statuses, sizes, copies, errors);
  }

 private:
  void end() {
    is_done_ = true;
    given_->release();
  }

  std::optional<Given> given_;
  Batch batch_;
  const bool is_get_;
  bool is_done_ = false;
  bool was_interrupted_ = false;
};

PendingBatch* put(const Held<Store>& self, const nb::list& keys, const nb::list& values,
                  std::uintptr_t queue, Seconds timeout) {
  Given given(keys, queue);
  const auto items = given.items<PutItem>(values, [&](PutItem& item, nb::handle value) {
    given.borrow_all(value, false, item.buffers);
  });
  const TransferOptions options = given.options(timeout);
  return new PendingBatch(given, false, [&] { return self.get()->put(items, options); });
}

PendingBatch* get(const Held<Store>& self, const nb::list& keys, const nb::list& values,
                  std::uintptr_t queue, Seconds timeout) {
  Given given(keys, queue);
  const auto items = given.items<GetItem>(values, [&](GetItem& item, nb::handle value) {
    if (!nb::isinstance<nb::dict>(value)) return given.borrow_all(value, true, item.buffers);
    for (const auto& [offset, buffer] : nb::borrow<nb::dict>(value))
      item.ranges.push_back({to_offset(offset), given.borrow(buffer, true)});
  });
  const TransferOptions options = given.options(timeout);
  return new PendingBatch(given, true, [&] { return self.get()->get(items, options); });
}

/// `start(keys, options)` makes the batch.
template <class Start>
PendingBatch* ask(const nb::list& keys, Seconds timeout, Start start) {
  Given given(keys, 0);
  const TransferOptions options = given.options(timeout);
  return new PendingBatch(given, false, [&] { return start(given.keys(), options); });
}

KeyResult await_only(Batch batch) {
  const Held held(std::move(batch));
  wait_interruptibly([&](Duration limit) { return held.get()->wait_for(limit); });
  return held.get()->wait().front();
}

nb::object read_value(const Held<Store>& self, nb::handle object, Seconds timeout) {
  const std::string key = Given::key_of(object);
  const std::string_view view = key;
  const TransferOptions options{.deadline = deadline_in(timeout)};
  const auto start = [](auto call) {
    const Unlocked unlocked;
    return call();
  };
  KeyResult result = await_only(start([&] { return self.get()->exists({&view, 1}, options); }));
  // It may be evicted in between, and put again with another size.
  for (std::uint64_t size = 0; result.size != 0 && result.size != size;) {
    size = result.size;
    auto bytes =
        nb::steal<nb::bytes>(PyBytes_FromStringAndSize(nullptr, static_cast<Py_ssize_t>(size)));
    if (!bytes.is_valid()) throw nb::python_error();
    const GetItem item{key, {Buffer(PyBytes_AsString(bytes.ptr()), size)}};
    result = await_only(start([&] { return self.get()->get({&item, 1}, options); }));
    if (result.ok()) return bytes;
  }
  if (result.error) throw Error(*result.error);
  return nb::none();
}

}  // namespace

void bind_stores(nb::module_& module) {
  nb::class_<PendingBatch>(module, "Batch")
      .def("wait_for", &PendingBatch::wait_for)
      .def("cancel", &PendingBatch::cancel)
      .def("results", &PendingBatch::results)
      .def("notify", [](const PendingBatch& self, const Notifier& notifier, std::uint64_t tag) {
        self.batch().notify(notifier, tag);
      });

  nb::class_<Held<Store>>(module, "Store")
      .def_prop_ro("copies", [](const Held<Store>& self) { return self.get()->copies(); })
      .def("put", &put)
      .def("get", &get)
      .def("read", &read_value, nb::arg("key").none(), nb::arg("timeout").none())
      .def("exists",
           [](const Held<Store>& self, const nb::list& keys, Seconds timeout) {
             return ask(keys, timeout, [&](const auto& all, const auto& options) {
               return self.get()->exists(all, options);
             });
           })
      .def("pin",
           [](const Held<Store>& self, const nb::list& keys, double seconds, Seconds timeout) {
             const auto time = std::chrono::ceil<Duration>(std::chrono::duration<double>(seconds));
             return ask(keys, timeout, [&](const auto& all, const auto& options) {
               return self.get()->pin(all, time, options);
             });
           })
      .def("remove", [](const Held<Store>& self, const nb::list& keys, Seconds timeout) {
        return ask(keys, timeout, [&](const auto& all, const auto& options) {
          return self.get()->remove(all, options);
        });
      });
}

}  // namespace farspan::python
