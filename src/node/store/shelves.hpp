#pragma once

#include "node/memfd.hpp"
#include "node/slab.hpp"
#include "node/store/arena.hpp"

namespace farspan::node {

/// The RAM of one store on one node: a memfd that is as large as the node, and all holes but for
/// the shelves that are in use. Clients of the store may read all of it, so it never holds another
/// store's bytes. Calls for different shelves may run at once.
class RamShelves {
 public:
  RamShelves(std::uint64_t shelf_bytes, std::size_t most, const Slab::Site& site,
             std::string tenant);

  /// Opened for reading only.
  [[nodiscard]] int fd() const { return file_.get(); }
  [[nodiscard]] std::byte* data(std::uint64_t address) const { return memory_.data() + address; }
  /// Null unless NICs may read there.
  [[nodiscard]] const transport::rdma::Registered* keys(std::uint64_t address) const {
    return keys_[address / shelf_bytes_].get();
  }

  void add(std::size_t shelf);
  void remove(std::size_t shelf);
  /// Frees the pages that clients have brought into being by reading where a shelf was. Runs
  /// alone, but for the use of shelves.
  void sweep();

 private:
  void punch(std::size_t shelf) const;

  const std::uint64_t shelf_bytes_;
  const Slab::Site site_;
  const std::string tenant_;
  Descriptor writable_;
  Descriptor file_;
  Pages memory_;
  std::vector<std::unique_ptr<transport::rdma::Registered>> keys_;
  std::vector<char> is_in_use_;
};

/// The files in which all of a node's stores keep what RAM has no room for. Calls wait for the
/// disk, and those for different shelves or stretches may run at once.
class DiskShelves {
 public:
  explicit DiskShelves(SpillDisk& disk);

  [[nodiscard]] std::uint64_t shelf_bytes() const { return shelf_bytes_; }
  void add(std::size_t shelf) { files_.at(shelf) = disk_.make_file(shelf_bytes_); }
  void remove(std::size_t shelf) { files_.at(shelf).reset(); }

  /// Calls `move(offset, buffer)` to fill or to empty each part. They throw if the disk fails.
  using Move = std::function<void(std::uint32_t offset, Buffer bytes)>;
  void write(const Stretches& stretches, const Move& fill) const {
    transfer(stretches, true, fill);
  }
  void read(const Stretches& stretches, const Move& empty) const {
    transfer(stretches, false, empty);
  }

 private:
  void transfer(const Stretches& stretches, bool writes, const Move& move) const;

  SpillDisk& disk_;
  const std::uint64_t shelf_bytes_;
  std::vector<Descriptor> files_;
};

}  // namespace farspan::node
