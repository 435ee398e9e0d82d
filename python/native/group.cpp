#include <nanobind/stl/tuple.h>

#include "bindings.hpp"
#include "borrowed.hpp"
#include "words.hpp"

namespace farspan::python {
namespace {

using Counts = std::optional<std::pair<std::vector<std::uint64_t>, std::vector<std::uint64_t>>>;

/// A call, and the Python objects that it reads or fills.
class PendingCall {
 public:
  PendingCall(Call call, std::vector<Borrowed> buffers)
      : call_(std::move(call)), buffers_(std::move(buffers)) {}
  PendingCall(const PendingCall&) = delete;
  PendingCall& operator=(const PendingCall&) = delete;
  ~PendingCall() {
    const Unlocked unlocked;
    call_ = {};
  }

  bool wait_for(Seconds seconds) {
    const auto slice = [&](Duration limit) { return call_.wait_for(limit, !seconds); };
    if (!call_.ready() && !wait_interruptibly(slice, seconds)) return false;
    std::exchange(buffers_, {});  // Releasing one may run Python code that comes back here.
    return true;
  }

  void cancel() {
    const Unlocked unlocked;
    call_.cancel();
  }

  [[nodiscard]] const Call& call() const { return call_; }

 private:
  Call call_;
  std::vector<Borrowed> buffers_;
};

template <class Enum>
Enum parse_argument(const char* name, std::string_view text, Enum first, Enum last) {
  return with_context([name] { return name; }, [&] { return parse_name(text, first, last); });
}

Collective to_collective(std::string_view text) {
  return parse_argument("collective", text, Collective::all_reduce, Collective::barrier);
}

Call start_collective(Group& group, Collective collective, Buffer input, Buffer output, Scalar type,
                      Reduction reduction, unsigned root, const Counts& counts,
                      const CallOptions& options) {
  switch (collective) {
    case Collective::all_reduce: return group.all_reduce(input, output, type, reduction, options);
    case Collective::reduce: return group.reduce(input, output, type, reduction, root, options);
    case Collective::broadcast:
      return group.broadcast(group.rank() == root ? input : output, type, root, options);
    case Collective::all_gather: return group.all_gather(input, output, type, options);
    case Collective::reduce_scatter:
      return group.reduce_scatter(input, output, type, reduction, options);
    case Collective::all_to_all:
      return counts ? group.all_to_all(input, counts->first, output, counts->second, type, options)
                    : group.all_to_all(input, output, type, options);
    case Collective::gather: return group.gather(input, output, type, root, options);
    case Collective::scatter: return group.scatter(input, output, type, root, options);
    case Collective::send: return group.send(input, type, root, options);
    case Collective::receive: return group.receive(output, type, root, options);
    default: return group.barrier(options);
  }
}

/// A buffer that the rank does not use is None.
PendingCall* start_call(const Held<Group>& self, std::string_view collective, nb::handle source,
                        nb::handle target, std::string_view dtype, std::string_view reduction,
                        unsigned root, const Counts& counts, std::string_view algorithm,
                        std::uint32_t tag, std::uintptr_t queue, Seconds timeout, bool background) {
  std::vector<Borrowed> buffers;
  const auto borrow = [&](nb::handle object, bool writable) {
    return object.is_none() ? Buffer()
                            : buffers.emplace_back(object, writable, to_queue(queue)).buffer();
  };
  const Buffer output = borrow(target, true);
  const Buffer input = source.is(target) ? output : borrow(source, false);
  const Device device = buffers.empty() ? Device() : buffers[0].device();
  if (!buffers.empty() && buffers.back().device() != device) {
    fail(ErrorCode::invalid_argument, "one call cannot have buffers on both {} and {}",
         device.name(), buffers.back().device().name());
  }
  const CallOptions options{
      device,
      to_queue(queue),
      deadline_in(timeout),
      parse_argument("algorithm", algorithm, Algorithm::automatic, Algorithm::hierarchical),
      tag,
      background};
  Call call;
  {
    const Unlocked unlocked;
    call =
        start_collective(*self.get(), to_collective(collective), input, output,
                         parse_argument("dtype", dtype, Scalar::float32, Scalar::uint64),
                         parse_argument("reduction", reduction, Reduction::sum, Reduction::average),
                         root, counts, options);
  }
  return new PendingCall(std::move(call), std::move(buffers));
}

Held<Group> join_group(const Held<Pool>* pool, const nb::bytes& name, std::optional<unsigned> rank,
                       std::optional<unsigned> size, const std::string& invitation,
                       const std::string& device, const Words& words) {
  GroupSettings settings = parse_settings(words, group_settings());
  settings.name = to_text(name);
  settings.rank = rank;
  settings.size = size;
  settings.invitation = invitation;
  settings.device = device;
  std::stop_source stopper;
  settings.stop = stopper.get_token();
  // Its future is ready once the joining thread has let go of it.
  auto holder = std::make_shared<std::promise<void>>();
  const std::future<void> ending = holder->get_future();
  try {
    return Held(run_interruptibly(
        [settings, holder = std::move(holder), own = pool != nullptr ? pool->get() : nullptr] {
          return own ? own->join(settings) : join(settings);
        }));
  } catch (const nb::python_error&) {
    // After Ctrl-C the rank must be free for another try.
    stopper.request_stop();
    const Unlocked unlocked;
    ending.wait_for(3s);
    throw;
  }
}

auto explain_choice(const Held<Group>& self, std::string_view collective, std::uint64_t size) {
  const Choice choice = self.get()->explain(to_collective(collective), size);
  std::vector<std::tuple<std::string_view, double, std::string>> estimates;
  estimates.reserve(choice.estimates.size());
  for (const Choice::Estimate& each : choice.estimates)
    estimates.emplace_back(to_string(each.algorithm), each.microseconds, each.basis);
  return std::tuple(to_string(choice.algorithm), choice.reason, estimates);
}

auto group_paths(const Held<Group>& self) {
  const Unlocked unlocked;
  std::vector<std::tuple<std::string, std::string_view, std::string>> paths;
  for (const Path& path : self.get()->paths())
    paths.emplace_back(path.node, to_string(path.transport), path.reason);
  return paths;
}

}  // namespace

void bind_groups(nb::module_& module) {
  nb::class_<PendingCall>(module, "Call")
      .def("wait_for", &PendingCall::wait_for)
      .def("cancel", &PendingCall::cancel)
      .def("check", [](const PendingCall& self) { self.call().wait(); })
      .def("notify", [](const PendingCall& self, const Notifier& notifier, std::uint64_t tag) {
        self.call().notify(notifier, tag);
      });

  const auto any = nb::arg().none();
  nb::class_<Held<Group>>(module, "Group")
      .def_prop_ro("rank", [](const Held<Group>& self) { return self.get()->rank(); })
      .def_prop_ro("size", [](const Held<Group>& self) { return self.get()->size(); })
      .def("part",
           [](const Held<Group>& self, std::uint64_t count, unsigned rank) {
             const Range range = self.get()->part(count, rank);
             return std::pair(range.offset, range.offset + range.size);
           })
      .def("start", &start_call, any, any, any, any, any, any, any, any, any, any, any, any)
      .def("explain", &explain_choice)
      .def("paths", &group_paths)
      .def("close", [](const Held<Group>& self) {
        const Unlocked unlocked;
        self.get()->close();
      });

  module.def("join", &join_group, any, any, any, any, any, any, any);
  module.def("invite", [](const Words& words) {
    return run_interruptibly(
        [settings = parse_settings(words, group_settings())] { return invite(settings); });
  });
}

}  // namespace farspan::python
