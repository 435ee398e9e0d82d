#pragma once

#include <nanobind/ndarray.h>

#include <array>

#include "bindings.hpp"
#include "borrowed.hpp"

/// Chunks and pins as flat arrays, for the buffer protocol and DLPack.
namespace farspan::python {

struct ElementType {
  std::string_view name;
  nb::dlpack::dtype_code kind;
  std::uint8_t bytes;
  /// For the buffer protocol. Null if it has none.
  const char* format;
};

const ElementType& element_type(std::string_view name);
/// Throws unless `size` bytes are whole elements.
void check_whole(std::uint64_t size, const ElementType& type, std::string_view what);

/// CuPy destroys a stream with its last reference, and tells DLPack only the handle.
void keep_cupy_stream(nb::list& queue_owners);

template <class Piece>
class View {
 public:
  /// What an array that was made from it holds on to.
  struct Export {
    Held<Piece> piece;
    Py_ssize_t length = 0;
    /// The CUDA streams that have to outlast the piece.
    nb::object queue_owners;

    Export(const Held<Piece>& piece, Py_ssize_t length, nb::object queue_owners)
        : piece(piece), length(length), queue_owners(std::move(queue_owners)) {}
    ~Export() { piece.reset(); }
  };

  View(Piece piece, Device device, const ElementType& type)
      : range{piece.offset(), piece.size()}, device(device), type(type), piece_(std::move(piece)) {}
  View(const View&) = delete;
  View& operator=(const View&) = delete;
  ~View() { release(); }

  void release() { piece_.reset(); }
  /// Null once it has been released.
  [[nodiscard]] const std::shared_ptr<Piece>& piece() const { return piece_.get(); }

  [[nodiscard]] std::unique_ptr<Export> share() const {
    if (!piece()) fail(ErrorCode::invalid_argument, "the {} has been released", kName);
    const auto length = static_cast<Py_ssize_t>(range.size / type.bytes);
    return std::make_unique<Export>(piece_, length, queue_owners);
  }

  [[nodiscard]] std::pair<int, int> dlpack_device() const {
    return device.is_host() ? std::pair{kDlpackHost, 0} : std::pair{kDlpackCuda, device.ordinal()};
  }

  nb::object to_dlpack(std::optional<std::intptr_t> stream, const nb::kwargs& others) {
    auto shared = share();
    const Piece& own = *shared->piece.get();
    if (!device.is_host() && stream != -1) {
      // 1 and 2 are the default streams, and the legacy one waits for those of all threads.
      const bool is_default = stream.value_or(1) <= 2;
      own.use_in(is_default ? nullptr : to_queue(*stream));
      if (!is_default) keep_cupy_stream(queue_owners);
    }
    const auto length = static_cast<std::size_t>(shared->length);
    const nb::capsule owner(shared.release(),
                            [](void* each) noexcept { delete static_cast<Export*>(each); });
    const nb::dlpack::dtype dtype{static_cast<std::uint8_t>(type.kind),
                                  static_cast<std::uint8_t>(type.bytes * 8), 1};
    const auto [device_type, ordinal] = dlpack_device();
    nb::ndarray<nb::array_api> array(own.data(), {length}, owner, {}, dtype, device_type, ordinal);
    return array.cast(nb::rv_policy::reference).attr("__dlpack__")(**others);
  }

  static int get_buffer(PyObject* object, Py_buffer* view, int flags) noexcept {
    const View& self = *nb::inst_ptr<View>(object);
    try {
      if (!self.device.is_host()) {
        fail(ErrorCode::invalid_argument, "a {} on {} is taken by DLPack", kName,
             self.device.name());
      }
      auto shared = self.share();
      if (PyBuffer_FillInfo(view, object, shared->piece.get()->data(),
                            static_cast<Py_ssize_t>(self.range.size), self.is_read_only,
                            flags) != 0) {
        return -1;
      }
      if (view->format != nullptr && view->shape != nullptr && self.type.format != nullptr) {
        view->format = const_cast<char*>(self.type.format);
        view->itemsize = self.type.bytes;
        view->shape = &shared->length;
      }
      view->internal = shared.release();
      return 0;
    } catch (const std::exception& error) {
      view->obj = nullptr;
      PyErr_SetString(PyExc_BufferError, error.what());
      return -1;
    }
  }

  static void release_buffer(PyObject* /*object*/, Py_buffer* view) noexcept {
    delete static_cast<Export*>(view->internal);
  }

  const Range range;
  const Device device;
  const ElementType& type;
  std::uint64_t index = 0;
  bool is_read_only = false;
  nb::list queue_owners;

 private:
  static constexpr std::string_view kName = std::is_same_v<Piece, Chunk> ? "chunk" : "pin";

  Held<Piece> piece_;
};

template <class Piece>
nb::class_<View<Piece>> bind_view(nb::module_& module, const char* name, const char* help) {
  using Own = View<Piece>;
  static std::array<PyType_Slot, 3> slots{{
      {Py_bf_getbuffer, reinterpret_cast<void*>(&Own::get_buffer)},
      {Py_bf_releasebuffer, reinterpret_cast<void*>(&Own::release_buffer)},
      {0, nullptr},
  }};
  nb::class_<Own> type(module, name, nb::type_slots(slots.data()), help);
  type.def_prop_ro("offset", [](const Own& self) { return self.range.offset; })
      .def_prop_ro("size", [](const Own& self) { return self.range.size; })
      .def_prop_ro("device", [](const Own& self) { return self.device.name(); })
      .def_prop_ro("dtype", [](const Own& self) { return self.type.name; })
      .def("__dlpack_device__", &Own::dlpack_device)
      .def("__dlpack__", &Own::to_dlpack, nb::kw_only(), nb::arg("stream") = nb::none(),
           nb::arg("others"));
  return type;
}

}  // namespace farspan::python
