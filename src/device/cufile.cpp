#include "device/cufile.hpp"

#include <dlfcn.h>
#include <fcntl.h>

#include <cstdlib>

#include "base/fail.hpp"
#include "base/text.hpp"
#include "device/cuda_driver.hpp"

namespace farspan::cufile {

struct Library {
// NOLINTNEXTLINE(bugprone-macro-parentheses)
#define FARSPAN_CUFILE_MEMBER(name, symbol, result, parameters) result(*name) parameters = nullptr;
  FARSPAN_CUFILE_FUNCTIONS(FARSPAN_CUFILE_MEMBER)
  FARSPAN_CUFILE_OPTIONAL_FUNCTIONS(FARSPAN_CUFILE_MEMBER)  // Null if the library lacks them.
#undef FARSPAN_CUFILE_MEMBER
  /// Why it has no direct path, or empty.
  std::string obstacle;
};

namespace {

constexpr const char* kForced =
    "cuFile is forced to go through host memory; unset CUFILE_FORCE_COMPAT_MODE, and "
    "force_compat_mode in cufile.json";
constexpr const char* kAllowed =
    "cuFile's compatibility mode is allowed, in which it may go through host memory unseen; set "
    "CUFILE_ALLOW_COMPAT_MODE=false";

const char* variable(const char* name) {
  return std::getenv(name);  // NOLINT(concurrency-mt-unsafe)
}

bool is_switched_on(const char* name) {
  return variable(name) != nullptr && lowercase(variable(name)) == "true";
}

std::string explain(Code code) {
  const auto with_number = [&](std::string_view text) {
    return fmt::format("{} (cuFile error {})", text, static_cast<int>(code));
  };
  switch (code) {
    case Code::driver_not_initialized:
      return with_number("the kernel has no path to the GPU; load the module nvidia-fs");
    case Code::platform_not_supported:
    case Code::device_not_supported:
      return with_number("this machine or GPU lacks GPUDirect Storage; see gdscheck -p");
    case Code::io_not_supported:
      return with_number("its file system has no direct path; use XFS or ordered ext4 on NVMe");
    case Code::io_disabled: return with_number("cufile.json denies it a direct path");
    default: return with_number("cufile.log has the cause");
  }
}

bool is_compatibility_forced(const Library& library) {
  bool is_forced = false;
  if (library.get_switch != nullptr) library.get_switch(Switch::force_compat_mode, &is_forced);
  return is_forced;
}

/// Opens the driver, and returns the obstacle.
std::string start(const Library& library) {
  // Opening takes time, has no deadline and writes a log, so it is spared where it cannot help.
  if (is_switched_on("CUFILE_FORCE_COMPAT_MODE")) return kForced;
  if (is_switched_on("CUFILE_ALLOW_COMPAT_MODE")) return kAllowed;
  // The switch outranks the user's variables. It is refused if the program has opened cuFile.
  const bool has_forbidden =
      library.set_switch != nullptr && variable("CUFILE_ALLOW_COMPAT_MODE") == nullptr &&
      variable("CUFILE_FORCE_COMPAT_MODE") == nullptr &&
      library.set_switch(Switch::allow_compat_mode, false).code == Code::success;
  Status status = library.driver_open();
  if (status.code != Code::success && status.code != Code::driver_already_open) {
    // Other libraries in the process may be content with that mode.
    if (has_forbidden) library.set_switch(Switch::allow_compat_mode, true);
    return "cuFile does not start: " + explain(status.code);
  }
  Properties properties;
  status = library.get_properties(&properties);
  if (status.code != Code::success) return "cuFile does not tell its mode: " + explain(status.code);
  if (is_compatibility_forced(library)) return kForced;
  if ((properties.control_flags >> kAllowCompatModeBit & 1U) != 0) return kAllowed;
  return {};
}

Library load_library() {
  Library library;
  // Never closed, and nor is its driver: other libraries in the process may share both.
  void* file = dlopen("libcufile.so.0", RTLD_NOW | RTLD_LOCAL);
  if (file == nullptr) {
    const char* cause = dlerror();  // NOLINT(concurrency-mt-unsafe)
    library.obstacle = fmt::format("there is no cuFile ({}); install libcufile", cause);
    return library;
  }
#define FARSPAN_CUFILE_BIND(name, symbol, result, parameters) \
  library.name = reinterpret_cast<decltype(library.name)>(dlsym(file, #symbol));
  FARSPAN_CUFILE_FUNCTIONS(FARSPAN_CUFILE_BIND)
  FARSPAN_CUFILE_OPTIONAL_FUNCTIONS(FARSPAN_CUFILE_BIND)
#undef FARSPAN_CUFILE_BIND
#define FARSPAN_CUFILE_NEED(name, symbol, result, parameters) \
  if (library.name == nullptr) library.obstacle = "cuFile is too old: it lacks " #symbol;
  FARSPAN_CUFILE_FUNCTIONS(FARSPAN_CUFILE_NEED)
#undef FARSPAN_CUFILE_NEED
  if (library.obstacle.empty()) library.obstacle = start(library);
  return library;
}

const Library& direct_library(int ordinal) {
  const cuda::ContextScope scope(ordinal);  // Refuses a forked child, as cuFile must.
  // Never destroyed, since threads may outlive the static destructors.
  static const Library& library = *new Library(load_library());
  if (!library.obstacle.empty()) fail(ErrorCode::unsupported, "{}", library.obstacle);
  return library;
}

}  // namespace

DirectFile::DirectFile(int ordinal, int fd)
    : ordinal_(ordinal),
      library_(direct_library(ordinal)),
      file_(open(fmt::format("/proc/thread-self/fd/{}", fd).c_str(),
                 O_RDONLY | O_DIRECT | O_CLOEXEC)) {
  if (!file_) {
    fail(ErrorCode::unsupported,
         "the file cannot be opened with O_DIRECT ({}); use XFS or ordered ext4 on NVMe",
         errno_text());
  }
  const cuda::ContextScope scope(ordinal);
  Description description{.fd = file_.get()};
  const Status status = library_.handle_register(&handle_, &description);
  if (status.code != Code::success) {
    fail(ErrorCode::unsupported, "cuFile refuses the file: {}", explain(status.code));
  }
}

DirectFile::~DirectFile() {
  cuda::clean_up(ordinal_,
                 [&](const cuda::Driver& /*driver*/) { library_.handle_deregister(handle_); });
}

// The buffer is not registered, which pays only for one that is used again and again. cuFile then
// goes through buffers of its own on the GPU.
std::size_t DirectFile::read(std::uint64_t offset, Buffer destination) const {
  const cuda::ContextScope scope(ordinal_);
  const ssize_t got =
      library_.read(handle_, destination.data(), destination.size(), static_cast<off_t>(offset), 0);
  if (got >= 0) return got;
  // Its header says that its own codes come negated, but the library puts them in errno.
  constexpr int kFirstOwnCode = 5001;
  const int code = got == -1 ? errno : static_cast<int>(-got);
  fail(ErrorCode::unsupported, "cuFile cannot read the file: {}",
       code < kFirstOwnCode ? errno_text(code) : explain(static_cast<Code>(code)));
}

}  // namespace farspan::cufile
