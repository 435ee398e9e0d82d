#include "view.hpp"

namespace farspan::python {
namespace {

using TypedChunk = View<Chunk>;

/// In Python a loop's last chunk outlives the loop, so every way to end writes back kept chunks.
struct FinishingStream {
  Stream stream;
  Device device;
  const ElementType& type;
  /// Python threads may share it, which a Stream does not allow.
  std::timed_mutex turn{};

  FinishingStream(Stream stream, Device device, const ElementType& type)
      : stream(std::move(stream)), device(device), type(type) {}
  ~FinishingStream() {
    try {
      stream.close();
    } catch (const Error&) {  // The region's `flush` reports it.
    }
  }
};
using HeldStream = Held<std::unique_ptr<FinishingStream>>;

HeldStream open_stream(
    const Held<Region>& self, std::string_view device, std::uint64_t budget, std::uintptr_t queue,
    const std::optional<std::vector<std::pair<std::uint64_t, std::uint64_t>>>& order,
    std::uint64_t chunk_bytes, bool writes, std::string_view dtype) {
  const ElementType& type = element_type(dtype);
  StreamOptions options{.device = device,
                        .budget = budget,
                        .queue = to_queue(queue),
                        .chunk_bytes = chunk_bytes,
                        .mode = writes ? Mode::write : Mode::read};
  if (order) {
    options.order.emplace();
    for (const auto& [offset, size] : *order) {
      check_whole(size, type, "a range of the order");
      options.order->push_back({offset, size});
    }
  } else {
    check_whole(chunk_bytes, type, "a chunk");
    check_whole(self.get()->size(), type, "the region");
  }
  const Unlocked unlocked;
  return HeldStream(
      std::make_unique<FinishingStream>(self.get()->stream(options), options.device, type));
}

/// Once the next chunk or the end is there, calls `then` with the stream. Returns whether it did.
template <class Then>
bool when_ready(const HeldStream& self, Seconds seconds, Then then) {
  FinishingStream& state = **self.get();
  const auto slice = [&](Duration limit) {
    const std::unique_lock turn(state.turn, limit);
    if (!turn || !state.stream.wait_for(limit)) return false;
    then(state.stream);
    return true;
  };
  return wait_interruptibly(slice, seconds);
}

auto finisher(const HeldStream& self) {
  return [state = self.get()] {
    const std::lock_guard turn((*state)->turn);
    (*state)->stream.close();
  };
}

TypedChunk* next(const HeldStream& self, nb::handle queue_owner) {
  std::optional<Chunk> chunk;
  when_ready(self, {}, [&](Stream& stream) { chunk = stream.next(); });
  if (!chunk) return nullptr;
  const std::uint64_t index = chunk->index();
  auto* typed = new TypedChunk(std::move(*chunk), (*self.get())->device, (*self.get())->type);
  typed->index = index;
  typed->queue_owners.append(queue_owner);
  return typed;
}

}  // namespace

void bind_streams(nb::module_& module, RegionClass& region) {
  bind_view<Chunk>(module, "Chunk",
                   "One range of a stream, on its device. Take it by DLPack or, on the host, the "
                   "buffer protocol.")
      .def_ro("index", &TypedChunk::index)
      .def("release", &TypedChunk::release);

  nb::class_<HeldStream>(module, "Stream")
      .def("next", &next, nb::arg().none())
      .def("wait_for",
           [](const HeldStream& self, double seconds) {
             return when_ready(self, seconds, [](Stream& /*stream*/) {});
           })
      .def("finish", [](const HeldStream& self) { run_interruptibly(finisher(self)); })
      .def("finish_unseen",
           [](const HeldStream& self) {
             start_thread("farspan-call", [finish = finisher(self)] {
               try {
                 finish();
               } catch (const Error&) {  // The region's `flush` reports it.
               }
             }).detach();
           })
      .def("stats", [](const HeldStream& self) {
        StreamStats stats;
        {
          const Unlocked unlocked;
          stats = (*self.get())->stream.stats();
        }
        return nb::make_tuple(stats.chunks, stats.bytes_read, stats.bytes_written,
                              stats.frame_bytes, to_seconds(stats.waited));
      });

  region.def("stream", &open_stream);
}

}  // namespace farspan::python
