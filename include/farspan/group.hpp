#pragma once

// Collectives among the processes of a job. docs/collectives.md is the manual.

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <stop_token>
#include <string>
#include <vector>

#include "farspan/scalar.hpp"
#include "farspan/status.hpp"
#include "farspan/transfer.hpp"

namespace farspan {

namespace collective {
class Call;
class Group;
struct Request;
}  // namespace collective

/// The numbers of this and the next cross the wire, so they never change.
enum class Collective : std::uint8_t {
  all_reduce = 1,
  reduce,
  broadcast,
  all_gather,
  reduce_scatter,
  all_to_all,
  gather,
  scatter,
  send,
  receive,
  barrier,
};

/// `tree` is the double binary tree.
enum class Algorithm : std::uint8_t { automatic, direct, ring, tree, pat, hierarchical };

/// The enumerator's name, but "auto" for Algorithm::automatic.
FARSPAN_API std::string_view to_string(Collective collective) noexcept;
FARSPAN_API std::string_view to_string(Algorithm algorithm) noexcept;

struct GroupOptions {
  /// Give both, or neither to take them from torchrun, mpirun or srun.
  std::optional<unsigned> rank{};
  std::optional<unsigned> size{};
  /// Tells the groups of one job or pool apart. A name stands for one group at a time.
  std::string name{};
  /// What `invite` returned to rank 0, for ranks that have a way of their own to pass it on.
  std::string invitation{};
  /// This rank's GPU. If all ranks have one, NCCL starts while they join, and not at the first
  /// call with GPU buffers.
  Device device{};
  /// Ends the wait for the other ranks, as ErrorCode::cancelled.
  std::stop_token stop{};

  // A field that is left empty takes its FARSPAN_* variable, or else its default. docs/settings.md
  // lists both. The names of the first four begin with "group-" there.

  /// How long joining may take, and how long a call may make no progress.
  std::optional<Duration> timeout{};
  /// HOST:PORT on rank 0's machine, where the ranks meet.
  std::optional<std::string> address{};
  /// The address by which ranks on other machines reach this one.
  std::optional<std::string> host{};
  /// Where this rank is, from the outside in: "rack1/host3/socket0".
  std::optional<std::string> place{};

  /// These are as in ConnectOptions. The transport cannot be dpdk.
  std::optional<Transport> transport{};
  std::optional<Duration> spin{};
  std::optional<std::string> rdma_devices{};
  std::optional<unsigned> rdma_traffic_class{};
  std::optional<unsigned> rdma_service_level{};
  std::optional<std::string> topology{};
  /// Outside a pool, only processes that have the same token or secret can join.
  std::optional<std::string> token_file{};
  std::optional<std::string> secret_file{};
  std::optional<bool> tls_data{};
};

struct CallOptions {
  /// Where the buffers are. A call on a GPU waits until every rank has made it, and then puts
  /// NCCL's work in `queue`.
  Device device{};
  Queue queue = nullptr;
  /// By default it fails once it has made no progress for the group's `timeout`.
  Deadline deadline{};
  /// By default the cost model chooses. One that the collective lacks is ErrorCode::unsupported.
  Algorithm algorithm = Algorithm::automatic;
  /// Any number, which the ranks must agree on too. It tells apart calls that look alike.
  std::uint32_t tag = 0;
  /// Leaves all the work to the group's thread, for a caller that has better things to do.
  bool background = false;
};

/// What the cost model expects. Its times rank the algorithms; they are no measurements.
struct Choice {
  struct Estimate {
    Algorithm algorithm = Algorithm::direct;
    double microseconds = 0;
    /// What that time is made of, in words.
    std::string basis{};
  };

  Algorithm algorithm = Algorithm::direct;
  /// One sentence.
  std::string reason{};
  /// For each algorithm that the collective has, fastest first.
  std::vector<Estimate> estimates{};
};

/// A call of a group that is under way. It makes progress whether or not anyone waits.
///
/// Once it has finished, in success or failure, nothing touches its buffers again. After a failure
/// its output is unknown. Destroying an unfinished call cancels it and waits. Its const members may
/// be called from several threads at once.
class FARSPAN_API Call {
 public:
  /// One that has succeeded.
  Call() = default;
  Call(Call&&) noexcept = default;
  Call& operator=(Call&& other) noexcept;
  ~Call();

  /// Blocks until it has finished. Throws Error if it failed, on every call.
  void wait() const;
  /// Whether it finished within `limit`. If not, it goes on. A caller that `insists` will do
  /// nothing but wait again, so it counts in the search for ranks that wait for each other.
  [[nodiscard]] bool wait_for(Duration limit, bool insists = false) const;
  [[nodiscard]] bool ready() const { return wait_for({}); }
  /// Unless it has finished, this breaks the group. It waits for no other rank.
  void cancel() const noexcept;
  /// Gives `tag` to `notifier` when it has finished, or now if it has.
  void notify(const Notifier& notifier, std::uint64_t tag) const;

 private:
  friend class Group;
  Call(std::shared_ptr<collective::Group> group, std::shared_ptr<collective::Call> state);

  std::shared_ptr<collective::Group> group_;
  std::shared_ptr<collective::Call> state_;
};

/// One rank's handle on a group. Thread-safe; copies share it.
///
/// All ranks make the same collectives in the same order. Sends and receives are matched in order
/// for each pair of ranks, and may overtake collectives. A call finishes only once all who take
/// part have made it alike. Otherwise it fails on each of them with ErrorCode::mismatch, and says
/// who called what. A call that fails breaks the group on every rank: later calls fail likewise.
///
/// A call with wrong arguments throws at once and starts nothing. Buffers outlive their call. To
/// work in place, make the smaller buffer this rank's part of the larger; they overlap in no other
/// way. Every rank gets the same bits from a reduction, and gets them again in the next run.
class FARSPAN_API Group {
 public:
  [[nodiscard]] unsigned rank() const;
  [[nodiscard]] unsigned size() const;
  /// The elements that `rank` has of `count`. The first `count % size()` ranks have one more.
  [[nodiscard]] Range part(std::uint64_t count, unsigned rank) const;

  [[nodiscard]] Call all_reduce(ConstBuffer input, Buffer output, Scalar type, Reduction reduction,
                                const CallOptions& options = {});
  /// Only the root's `output` is used.
  [[nodiscard]] Call reduce(ConstBuffer input, Buffer output, Scalar type, Reduction reduction,
                            unsigned root, const CallOptions& options = {});
  [[nodiscard]] Call broadcast(Buffer buffer, Scalar type, unsigned root,
                               const CallOptions& options = {});
  /// `input` is this rank's part of `output`.
  [[nodiscard]] Call all_gather(ConstBuffer input, Buffer output, Scalar type,
                                const CallOptions& options = {});
  /// `output` gets this rank's part of the reduced inputs.
  [[nodiscard]] Call reduce_scatter(ConstBuffer input, Buffer output, Scalar type,
                                    Reduction reduction, const CallOptions& options = {});
  /// `output` gets this rank's part of each rank's `input`, one after another.
  [[nodiscard]] Call all_to_all(ConstBuffer input, Buffer output, Scalar type,
                                const CallOptions& options = {});
  /// The same, with the number of elements to send to each rank and to receive from each.
  [[nodiscard]] Call all_to_all(ConstBuffer input, std::span<const std::uint64_t> send_counts,
                                Buffer output, std::span<const std::uint64_t> receive_counts,
                                Scalar type, const CallOptions& options = {});
  /// The root's `output` gets the inputs, which have one size, one after another.
  [[nodiscard]] Call gather(ConstBuffer input, Buffer output, Scalar type, unsigned root,
                            const CallOptions& options = {});
  /// The reverse. Only the root's `input` is used.
  [[nodiscard]] Call scatter(ConstBuffer input, Buffer output, Scalar type, unsigned root,
                             const CallOptions& options = {});
  [[nodiscard]] Call send(ConstBuffer input, Scalar type, unsigned to,
                          const CallOptions& options = {});
  [[nodiscard]] Call receive(Buffer output, Scalar type, unsigned from,
                             const CallOptions& options = {});
  [[nodiscard]] Call barrier(const CallOptions& options = {});

  /// Which algorithm a call on the host gets, and why. `bytes` is the size of its larger buffer.
  [[nodiscard]] Choice explain(Collective collective, std::uint64_t bytes) const;
  /// The transport to each rank that this one has exchanged data with, and why. It counts no bytes.
  [[nodiscard]] std::vector<Path> paths() const;

  /// Cancels this rank's unfinished calls and leaves, without waiting for the others. Destroying
  /// the last handle and call does the same.
  void close();

 private:
  friend class Pool;
  friend Group join(const GroupOptions& options);
  explicit Group(std::shared_ptr<collective::Group> state);
  Call start(const collective::Request& request, const CallOptions& options);

  std::shared_ptr<collective::Group> state_;
};

/// Waits until all ranks have come. They meet by `invitation`, else at `address`, else where their
/// launcher's variables say. Ranks that give the same number or different sizes all get
/// ErrorCode::mismatch.
[[nodiscard]] FARSPAN_API Group join(const GroupOptions& options = {});

/// Starts listening for a group that this process is to join as rank 0. Returns the text for
/// GroupOptions::invitation, which lets in whoever has it, until that group ends. Here `address` is
/// any host of the job, and only tells which network to listen on.
[[nodiscard]] FARSPAN_API std::string invite(const GroupOptions& options = {});

}  // namespace farspan
