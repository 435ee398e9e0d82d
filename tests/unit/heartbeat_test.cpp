#include "node/heartbeat.hpp"

#include <gtest/gtest.h>

#include <shared_mutex>

#include "control/keys.hpp"

namespace farspan::node {
namespace {

/// As etcd while its members are slow to agree: only renewals get through.
class CongestedCatalog final : public control::Catalog {
 public:
  std::optional<control::Entry> get(const std::string& key) override { return queued().get(key); }
  std::vector<control::Entry> list(const std::string& prefix) override {
    return queued().list(prefix);
  }
  bool commit(const control::Transaction& change) override { return queued().commit(change); }
  bool renew(const std::string& key) override { return queued().renew(key); }
  void prolong(const std::string& key) override { inner->prolong(key); }

  std::unique_ptr<Catalog> inner = control::make_sqlite_catalog();
  std::shared_mutex jam;

 private:
  Catalog& queued() {
    const std::shared_lock lock(jam);
    return *inner;
  }
};

TEST(Heartbeat, KeepsTheNodeUpWhileReadsAndWritesOfTheCatalogHang) {
  CongestedCatalog catalog;
  SlabTable slabs(1_MiB);
  const StoreHall stores(slabs, "", 0);
  protocol::NodeRecord self;
  self.node.id = 7;
  Heartbeat heartbeat(self, slabs, stores, catalog, 1s, 0s);
  heartbeat.start([] { ADD_FAILURE() << "the node was counted as down"; });

  const std::lock_guard lock(catalog.jam);
  std::this_thread::sleep_for(1500ms);
  EXPECT_TRUE(catalog.inner->get(control::key::alive(7)));
}

}  // namespace
}  // namespace farspan::node
