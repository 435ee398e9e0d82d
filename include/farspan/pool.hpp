#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "farspan/options.hpp"
#include "farspan/region.hpp"
#include "farspan/registration.hpp"
#include "farspan/status.hpp"
#include "farspan/store.hpp"

namespace farspan {

namespace client {
class Pool;
}

struct CreateOptions {
  /// Creation fails unless all of it can be placed.
  Redundancy redundancy{};
  /// Confines the region to the nodes that have this label or zone, or to the one at this
  /// HOST:PORT.
  std::string label{};
  /// Accepts a placement that would not survive the loss of one failure domain.
  bool ignore_domains = false;
  /// The default allows for the seconds that reserving each GiB can take.
  Deadline deadline{};
};

struct OpenOptions {
  Mode mode = Mode::read;
  Deadline deadline{};
};

struct DrainOptions {
  /// Told now and then how many bytes the node still holds. If it throws, the drain goes on.
  std::function<void(std::uint64_t bytes_left)> on_progress{};
  /// The default waits for as long as bytes keep moving. After it, the drain goes on.
  Deadline deadline{};
};

class Pool;

/// Connects to "farspan://HOST:PORT[,HOST:PORT...]", or runs a private pool inside this process
/// for "embedded". An empty `url` takes FARSPAN_POOL.
[[nodiscard]] FARSPAN_API Pool connect(std::string_view url = {},
                                       const ConnectOptions& options = {});

/// A connection to a pool. Thread-safe. Copies share the connection, and regions keep it open.
///
/// A forked child drops the connections that it inherits. It may destroy its parent's handles;
/// any other use of them throws. It can `connect` afresh.
class FARSPAN_API Pool {
 public:
  /// Reserves a region of zeros that stays until it is removed, and opens it for writing.
  Region create(std::string_view name, std::uint64_t size, const CreateOptions& options = {});

  /// Reserves a region with no name. It is freed when its handle closes or its process ends,
  /// unless it is published first.
  [[nodiscard]] Region create_scratch(std::uint64_t size, const CreateOptions& options = {});

  /// Zeros to read and write, which belong to no region that others could open. Like any anonymous
  /// memory they take room only once used: a scratch region grows as pages are evicted, and if the
  /// pool is full then, the access that needed the room ends as SIGBUS. `options.mode` is ignored.
  [[nodiscard]] Mapping map(std::uint64_t size, const MapOptions& options = {},
                            const CreateOptions& placement = {});

  /// Opening for writing never truncates, and throws ErrorCode::busy against a live writer.
  [[nodiscard]] Region open(std::string_view name, const OpenOptions& options = {});

  /// Frees a region, open or not. Transfers on its handles then fail with ErrorCode::lost.
  void remove(std::string_view name, Deadline deadline = {});

  /// Opens the store with this name, and makes it if there is none. Throws invalid_argument if it
  /// was made with other options. Stores' names are apart from regions'.
  [[nodiscard]] Store store(std::string_view name, const StoreOptions& options = {});

  /// Frees a store and all its values. Its handles' keys soon fail with ErrorCode::lost.
  void remove_store(std::string_view name, Deadline deadline = {});

  /// The named regions, sorted by name.
  [[nodiscard]] std::vector<RegionInfo> list(Deadline deadline = {}) const;

  [[nodiscard]] PoolStatus status(Deadline deadline = {}) const;

  /// Moves every slab off the node at HOST:PORT, beside live transfers, and keeps new ones away.
  /// Throws ErrorCode::no_space, and moves nothing, unless all of them have somewhere to go. A node
  /// that is down is forgotten once its pieces have been rebuilt.
  void drain(std::string_view node, const DrainOptions& options = {});

  /// Ends a drain: the node takes slabs again.
  void undrain(std::string_view node, Deadline deadline = {});

  /// The transport chosen for each node that holds a region opened so far, and why.
  [[nodiscard]] std::vector<Path> paths() const;

  /// Lets NICs fill and read `buffer` themselves, so that RDMA transfers within it need no copy.
  /// It takes milliseconds, so do it once for memory that is used often. Where it cannot be done
  /// the result says why, and transfers use staging; with `gpudirect` on, that is an error.
  [[nodiscard]] Registration register_buffer(Buffer buffer, Device device = {});

  /// One for each GPU that has been used so far.
  [[nodiscard]] std::vector<Route> routes() const;

 private:
  friend Pool connect(std::string_view url, const ConnectOptions& options);
  explicit Pool(std::shared_ptr<client::Pool> state);

  std::shared_ptr<client::Pool> state_;
};

}  // namespace farspan
