#pragma once

#include <cstdint>

#include "base/descriptor.hpp"
#include "device/cufile_api.hpp"
#include "farspan/buffer.hpp"

/// The one wrapper around libcufile.so.0, which is loaded on first use and stays open.
namespace farspan::cufile {

struct Library;

/// A file that GPUDirect Storage reads into a GPU's memory.
///
/// In its compatibility mode cuFile passes bytes through the host without saying so. A read that
/// succeeds is therefore known to be direct only while that mode is forbidden, and this exists
/// only then.
class DirectFile {
 public:
  /// Opens the file behind `fd` again, for direct I/O. Throws unsupported, with the cause and the
  /// fix, if there is no direct path.
  DirectFile(int ordinal, int fd);
  DirectFile(const DirectFile&) = delete;
  DirectFile& operator=(const DirectFile&) = delete;
  ~DirectFile();

  /// Reads at once, whatever is queued, and returns how much: 0 at the end of the file. Nothing
  /// needs to be aligned. Throws unsupported if cuFile refuses or fails.
  std::size_t read(std::uint64_t offset, Buffer destination) const;

 private:
  int ordinal_;
  const Library& library_;
  Descriptor file_;
  Handle handle_ = nullptr;
};

}  // namespace farspan::cufile
