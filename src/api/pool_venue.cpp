// Rank 0's ticket lies in a small region. Its lease tells a live rank 0 from one that has died.

#include "api/handle.hpp"
#include "base/fail.hpp"
#include "base/text.hpp"
#include "client/pool.hpp"
#include "collective/group.hpp"
#include "farspan/pool.hpp"

namespace farspan {
namespace {

class PoolVenue final : public collective::Venue {
 public:
  PoolVenue(Pool pool, const std::string& group, Duration limit)
      : pool_(std::move(pool)), name_("farspan.group." + group), limit_(limit) {}

  ~PoolVenue() override {
    try {
      if (region_) pool_.remove(name_, 2s);
    } catch (const Error& error) {
      log::info("the next group of that name will reuse its region: {}", error.what());
    }
  }

  [[nodiscard]] std::string name() const override { return "in the pool"; }

  std::string own_host() override {
    for (const NodeInfo& node : pool_.status().nodes) {
      if (node.up && node.address != "embedded")
        return collective::own_host_towards(node.address, limit_);
    }
    return "127.0.0.1";
  }

  bool post(const collective::Ticket& ticket) override {
    std::string text = ticket.text();
    text.resize(kTicketBytes);
    try {
      Region region = take();
      region.write(0, text).wait();
      region_ = std::move(region);
      return true;
    } catch (const Error& error) {
      const ErrorCode code = error.code();
      // One that has gone with its node is of no use to anyone.
      if (code == ErrorCode::lost) pool_.remove(name_);
      if (code == ErrorCode::lost || code == ErrorCode::busy || code == ErrorCode::already_exists)
        return false;
      throw;
    }
  }

  collective::Ticket read() override {
    std::string text(kTicketBytes, '\0');
    try {
      pool_.open(name_).read(0, text).wait();
    } catch (const Error& error) {
      if (error.code() != ErrorCode::not_found && error.code() != ErrorCode::lost) throw;
    }
    text.resize(std::min(text.find('\0'), text.size()));
    if (const auto ticket = collective::Ticket::parse(text)) return *ticket;
    fail(ErrorCode::not_found, "it has not joined");
  }

 private:
  static constexpr std::size_t kTicketBytes = 256;

  Region take() {
    try {
      return pool_.open(name_, {.mode = Mode::write});
    } catch (const Error& error) {
      if (error.code() != ErrorCode::not_found) throw;
    }
    return pool_.create(name_, kTicketBytes);
  }

  Pool pool_;
  const std::string name_;
  const Duration limit_;
  std::optional<Region> region_;
};

}  // namespace

Group Pool::join(const GroupOptions& options) {
  const ClientSettings& own = usable(state_).settings();
  if (options.name.empty() || !options.invitation.empty())
    fail(ErrorCode::invalid_argument, "a group in a pool has a name, and no invitation");
  GroupSettings settings{options};
  const auto inherit = [](auto& field, const auto& value) {
    if (!field) field = value;
  };
  inherit(settings.transport, own.transport);
  inherit(settings.spin, own.spin);
  inherit(settings.rdma_devices, own.rdma_devices);
  inherit(settings.rdma_traffic_class, own.rdma_traffic_class);
  inherit(settings.rdma_service_level, own.rdma_service_level);
  inherit(settings.topology, own.topology);
  inherit(settings.tls_data, own.tls_data);
  if (*settings.tls_data && !*own.tls_data) {
    fail(ErrorCode::invalid_argument,
         "connect with tls-data too, since the group's key comes through the pool");
  }
  return Group(collective::Group::join(
      std::move(settings), std::make_unique<PoolVenue>(*this, options.name, *own.timeout)));
}

}  // namespace farspan
