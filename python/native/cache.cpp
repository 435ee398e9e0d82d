#include "view.hpp"

namespace farspan::python {
namespace {

struct OpenCache {
  Cache cache;
  Device device;
};
using HeldCache = Held<OpenCache>;

HeldCache open_cache(const Held<Region>& self, std::string_view device, std::uint64_t budget,
                     std::uint64_t page_bytes, bool writes,
                     const std::vector<std::pair<std::string, std::uint64_t>>& tiers, bool prefetch,
                     bool stable_addresses) {
  CacheOptions options{.device = device,
                       .budget = budget,
                       .page_bytes = page_bytes,
                       .mode = writes ? Mode::write : Mode::read,
                       .prefetch = prefetch,
                       .stable_addresses = stable_addresses};
  for (const auto& [where, bytes] : tiers) options.tiers.push_back({where, bytes});
  const Unlocked unlocked;
  return HeldCache({self.get()->cache(options), options.device});
}

Pin pin_interruptibly(const HeldCache& self, Range range, PinOptions options) {
  // Most are quick, and not worth a thread.
  const Deadline deadline = std::exchange(options.deadline, 50ms);
  if (deadline.time() && *deadline.time() < *options.deadline.time()) options.deadline = deadline;
  try {
    const Unlocked unlocked;
    return self.get()->cache.pin(range.offset, range.size, options);
  } catch (const Error& error) {
    if (error.code() != ErrorCode::timed_out || options.deadline.time() == deadline.time()) throw;
  }
  options.deadline = deadline;
  return run_interruptibly([open = self.get(), range, options] {
    return open->cache.pin(range.offset, range.size, options);
  });
}

View<Pin>* pin(const HeldCache& self, std::uint64_t offset, std::uint64_t size, bool writes,
               std::string_view dtype, std::uintptr_t queue, nb::handle queue_owner,
               Seconds timeout) {
  const ElementType& type = element_type(dtype);
  check_whole(size, type, "the range");
  const PinOptions options{writes ? Mode::write : Mode::read, to_queue(queue),
                           deadline_in(timeout)};
  auto* view =
      new View<Pin>(pin_interruptibly(self, {offset, size}, options), self.get()->device, type);
  view->is_read_only = !writes;
  view->queue_owners.append(queue_owner);
  return view;
}

void release_pin(View<Pin>& self) {
  if (const auto kept = self.piece(); kept.use_count() > 2) {
    const Unlocked unlocked;
    kept->commit();
  }
  self.release();
}

void gather(const HeldCache& self, const std::vector<std::pair<std::uint64_t, nb::object>>& pairs,
            std::uintptr_t queue, Seconds timeout) {
  std::vector<Borrowed> buffers;
  std::vector<ReadItem> items;
  for (const auto& [offset, object] : pairs) {
    const Borrowed& borrowed = buffers.emplace_back(object, true, to_queue(queue));
    if (borrowed.device() != self.get()->device) {
      fail(ErrorCode::invalid_argument, "the buffer is on {}, and the cache on {}",
           borrowed.device().name(), self.get()->device.name());
    }
    items.push_back({offset, borrowed.buffer()});
  }
  const Deadline deadline = deadline_in(timeout);
  const Unlocked unlocked;
  self.get()->cache.gather(items, to_queue(queue), deadline);
}

nb::dict cache_stats(const HeldCache& self) {
  CacheStats stats;
  {
    const Unlocked unlocked;
    stats = self.get()->cache.stats();
  }
  nb::list tiers;
  for (const TierStats& tier : stats.tiers) {
    tiers.append(nb::make_tuple(tier.where, tier.reason, tier.budget, tier.used_bytes, tier.hits));
  }
  nb::dict fields;
  fields["hits"] = stats.hits;
  fields["misses"] = stats.misses;
  fields["prefetched"] = stats.prefetched;
  fields["prefetched_in_vain"] = stats.prefetched_in_vain;
  fields["bytes_read"] = stats.bytes_read;
  fields["bytes_written"] = stats.bytes_written;
  fields["bytes_direct"] = stats.bytes_direct;
  fields["frame_bytes"] = stats.frame_bytes;
  fields["waited_seconds"] = to_seconds(stats.waited);
  fields["tiers"] = tiers;
  return fields;
}

}  // namespace

void bind_caches(nb::module_& module, RegionClass& region) {
  bind_view<Pin>(module, "Pin",
                 "A range of a cache, on its device. Take it by DLPack or, on the host, the buffer "
                 "protocol.")
      .def("release", &release_pin)
      .def("__enter__", [](nb::handle self) { return nb::borrow(self); })
      .def("__exit__", [](View<Pin>& self, const nb::args& /*details*/) { release_pin(self); });

  nb::class_<HeldCache>(module, "Cache")
      .def_prop_ro("page_bytes",
                   [](const HeldCache& self) { return self.get()->cache.page_bytes(); })
      .def_prop_ro("address",
                   [](const HeldCache& self) {
                     return reinterpret_cast<std::uintptr_t>(self.get()->cache.address());
                   })
      .def("pin", &pin, nb::arg(), nb::arg(), nb::arg(), nb::arg(), nb::arg(), nb::arg().none(),
           nb::arg().none())
      .def("gather", &gather)
      .def("hint",
           [](const HeldCache& self, std::string_view word, std::uint64_t offset,
              std::uint64_t size) {
             const Hint hint = to_hint(word);
             const Unlocked unlocked;
             self.get()->cache.hint(hint, offset, size);
           })
      .def("stats", &cache_stats)
      .def("close", [](const HeldCache& self) {
        run_interruptibly([open = self.get()] { open->cache.close(); });
      });

  region.def("cache", &open_cache);
}

}  // namespace farspan::python
