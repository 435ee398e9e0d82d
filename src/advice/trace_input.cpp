// Reads a file for the doctor, which may be a trace of any size or a folder of call logs.

#include <fcntl.h>
#include <unistd.h>

#include <filesystem>

#include "advice/call_reader.hpp"
#include "advice/trace_reader.hpp"
#include "base/descriptor.hpp"
#include "base/fail.hpp"
#include "farspan/doctor.hpp"
#include "topology/paste.hpp"

namespace farspan {

InputFile read_doctor_input(const std::string& path) {
  if (std::error_code ignored; path != "-" && std::filesystem::is_directory(path, ignored))
    return advice::pack_call_logs(path);
  InputFile file{path == "-" ? "standard input" : path};
  const Descriptor source("open a file", [&] {
    const int fd = path == "-" ? fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 0)
                               : open(path.c_str(), O_RDONLY | O_CLOEXEC);
    if (fd < 0) topology::refuse(file.name, 0, "cannot open it: {}", errno_text());
    return fd;
  });
  std::optional<advice::TraceReader> trace;
  std::vector<char> buffer(1 << 16);
  while (const ssize_t got = read(source.get(), buffer.data(), buffer.size())) {
    if (got < 0 && errno == EINTR) continue;
    if (got < 0) topology::refuse(file.name, 0, "cannot read it: {}", errno_text());
    if (trace) {
      trace->take({buffer.data(), static_cast<std::size_t>(got)});
      continue;
    }
    file.bytes.append(buffer.data(), got);
    if (const auto start = advice::find_trace(file.bytes))
      trace.emplace(file.name).take(std::string_view(file.bytes).substr(*start));
    if (file.bytes.size() > topology::kMaxInputBytes) break;  // `diagnose` refuses it.
  }
  if (trace) file.bytes = trace->condensed();
  return file;
}

}  // namespace farspan
