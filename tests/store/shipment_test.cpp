// Handing values over, to an heir that answers as it is told to.

#include "node/store/shipment.hpp"

#include "base/fail.hpp"
#include "node/store/hall.hpp"
#include "store/fixture.hpp"
#include "transport/server.hpp"
#include "transport/socket.hpp"

namespace farspan::test {
namespace {

enum class Manner { forgets, takes, is_full, fails };

class Heir final : public transport::Handler {
 public:
  explicit Heir(const std::atomic<Manner>& manner) : manner_(manner) {}

  void on_request(transport::Connection& connection, const protocol::Header& request,
                  transport::Bytes payload) override {
    const protocol::ValueRequest part = protocol::parse_put(payload).request;
    if (manner_ == Manner::is_full) fail(ErrorCode::no_space, "it is full");
    if (manner_ == Manner::fails) fail(ErrorCode::busy, "it is crowded");
    protocol::ValueFacts facts;
    if (manner_ == Manner::takes && part.offset + part.bytes == part.size)
      facts = {part.stamp, part.size};
    connection.reply(request, std::as_bytes(std::span(&facts, 1)));
  }

 private:
  const std::atomic<Manner>& manner_;
};

TEST(Shipment, RemovesAValueOnlyOnceItsHeirHasItOrHasNoRoom) {
  std::atomic<Manner> manner;
  std::vector<Descriptor> listeners;
  listeners.push_back(transport::listen_on(transport::resolve({"127.0.0.1", 0}, 1s).front()));
  const protocol::NodeRef heir{2, transport::bound_address(listeners[0].get()).numeric().text()};
  transport::Server server({{heir.id, heir.address}}, std::move(listeners),
                           [&] { return std::make_unique<Heir>(manner); });
  server.start();
  node::SlabTable slabs(64_MiB);
  const node::Tenant tenant("default");
  node::StoreHall hall(slabs, "", 0);
  node::StoreTable& table = hall.table(tenant);
  control::Fleet fleet(1);
  const auto put = [&] {
    const Bytes part(protocol::kMaxPutBytes);
    protocol::ValueRequest request{.store = 7, .stamp = 1, .size = 2 * part.size()};
    request.bytes = part.size();
    request.flags = protocol::ValueRequest::kHandsOver;
    const Bytes sums(request.sum_bytes());
    for (; request.offset < request.size; request.offset += request.bytes)
      ASSERT_TRUE(table.put({request, sums, part}, node::StoreTable::Wait::never));
  };
  const auto ship = [&](Manner how) {
    manner = how;
    node::Shipment shipment(table, tenant.id, fleet);
    shipment.send(table.coldest(1).at(0), {heir});
    shipment.finish();
    return table.is_empty();
  };
  put();
  EXPECT_FALSE(ship(Manner::forgets));
  EXPECT_ERROR(busy, "crowded", ship(Manner::fails));
  EXPECT_TRUE(ship(Manner::takes));
  put();
  EXPECT_TRUE(ship(Manner::is_full));
}

}  // namespace
}  // namespace farspan::test
