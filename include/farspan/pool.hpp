#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "farspan/activity.hpp"
#include "farspan/encryption.hpp"
#include "farspan/group.hpp"
#include "farspan/options.hpp"
#include "farspan/region.hpp"
#include "farspan/registration.hpp"
#include "farspan/stats.hpp"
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
  /// Encrypts it, so that nodes see only ciphertext.
  std::optional<EncryptionKey> key{};
  /// The default allows for the seconds that reserving each GiB can take.
  Deadline deadline{};
};

struct OpenOptions {
  Mode mode = Mode::read;
  /// The tenant that has shared the region with this one. Empty for a region of its own.
  std::string owner{};
  /// The one that it was made with, or none if it had none. Anything else is ErrorCode::denied.
  std::optional<EncryptionKey> key{};
  Deadline deadline{};
};

/// What is left empty stays as it is. A new tenant has no quota, and the weight 1.
struct TenantOptions {
  /// The most bytes that its regions and stores may take, copies and parity included. 0 is no
  /// limit.
  std::optional<std::uint64_t> quota{};
  /// Its share of a node's bandwidth, and of the room for stores, from 1 to 1000.
  std::optional<unsigned> weight{};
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

  /// Waits until all ranks of the group `options.name` have come, from any connection of this
  /// tenant. The pool only brings them together. Settings that are left empty are this
  /// connection's.
  [[nodiscard]] Group join(const GroupOptions& options);

  /// Lets another tenant open a region for reading, with OpenOptions::owner.
  void share(std::string_view name, std::string_view tenant, Deadline deadline = {});
  void unshare(std::string_view name, std::string_view tenant, Deadline deadline = {});

  /// This tenant's named regions, sorted by name.
  [[nodiscard]] std::vector<RegionInfo> list(Deadline deadline = {}) const;

  [[nodiscard]] PoolStatus status(Deadline deadline = {}) const;

  /// The node at HOST[:PORT], by any name or number of its address.
  [[nodiscard]] NodeInfo node(std::string_view address, Deadline deadline = {}) const;

  // Only the administrator may make the next six calls. For others they throw ErrorCode::denied.

  /// Returns its first token, which is kept nowhere else.
  [[nodiscard]] std::string add_tenant(std::string_view name, const TenantOptions& options = {});
  /// A quota below what it has takes nothing from its regions.
  void change_tenant(std::string_view name, const TenantOptions& options);
  /// Returns a new token. The tenant's others work for `grace` longer at most.
  [[nodiscard]] std::string rotate_token(std::string_view tenant, Duration grace,
                                         Deadline deadline = {});
  /// Revokes the token with this number, or with 0 all of them, and ends their connections.
  void revoke_token(std::string_view tenant, std::uint64_t number = 0, Deadline deadline = {});

  /// Moves every slab off the node at HOST:PORT, beside live transfers, and keeps new ones away.
  /// Throws ErrorCode::no_space, and moves nothing, unless all of them have somewhere to go. A node
  /// that is down is forgotten once its pieces have been rebuilt.
  void drain(std::string_view node, const DrainOptions& options = {});

  /// Ends a drain: the node takes slabs again.
  void undrain(std::string_view node, Deadline deadline = {});

  /// Asks each node what it has moved so far: for this tenant, or as the administrator for each.
  [[nodiscard]] Activity activity(Deadline deadline = {}) const;

  /// What this connection has done so far.
  [[nodiscard]] ClientStats stats() const;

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
