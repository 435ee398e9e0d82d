#include <algorithm>
#include <atomic>

#include "base/text.hpp"
#include "base/units.hpp"
#include "bindings.hpp"
#include "borrowed.hpp"
#include "words.hpp"

namespace farspan::python {
namespace {

using Key = std::optional<EncryptionKey>;

/// A named region that is removed again unless it is taken: its caller has been interrupted.
class Unclaimed {
 public:
  Unclaimed(Pool pool, Region region) : pool_(std::move(pool)), region_(std::move(region)) {}
  Unclaimed(const Unclaimed&) = delete;
  Unclaimed& operator=(const Unclaimed&) = delete;
  ~Unclaimed() {
    try {
      if (region_) pool_.remove(region_->name());
    } catch (const std::exception& error) {
      log::warning("an interrupted create has left its region: {}", error.what());
    }
  }

  Region take() { return *std::exchange(region_, std::nullopt); }

 private:
  Pool pool_;
  std::optional<Region> region_;
};

Held<Region> create(const Held<Pool>& self, const std::optional<nb::bytes>& name,
                    std::uint64_t size, const std::string& redundancy, const nb::bytes& label,
                    bool ignore_domains, const Key& key, Seconds timeout) {
  const CreateOptions options{redundancy, to_text(label), ignore_domains, key,
                              deadline_in(timeout)};
  if (!name) {
    return Held(run_interruptibly(
        [pool = self.get(), size, options] { return pool->create_scratch(size, options); }));
  }
  return Held(run_interruptibly([pool = self.get(), text = to_text(*name), size, options] {
                return std::make_unique<Unclaimed>(*pool, pool->create(text, size, options));
              })->take());
}

Held<Store> open_store(const Held<Pool>& self, const nb::bytes& name, const nb::bytes& fingerprint,
                       std::optional<unsigned> copies, const std::optional<nb::bytes>& label,
                       bool create, const Key& key, Seconds timeout) {
  StoreOptions options{to_text(fingerprint), copies, {}, create, key, deadline_in(timeout)};
  if (label) options.label = to_text(*label);
  return Held(run_interruptibly(
      [pool = self.get(), name = to_text(name), options] { return pool->store(name, options); }));
}

nb::dict fields(const RegionInfo& region) {
  nb::dict all;
  all["name"] = region.name;
  all["size"] = region.size;
  all["health"] = to_string(region.health);
  all["nodes"] = nb::tuple(nb::cast(region.nodes));
  all["has_writer"] = region.has_writer;
  all["redundancy"] = region.redundancy.name();
  all["label"] = region.label;
  all["problem"] = region.problem;
  all["moving_slabs"] = region.moving_slabs;
  all["tenant"] = region.tenant;
  all["readers"] = nb::tuple(nb::cast(region.readers));
  all["encrypted"] = region.encrypted;
  return all;
}

nb::dict fields(const NodeInfo& node) {
  nb::dict all;
  all["address"] = node.address;
  all["up"] = node.up;
  all["hosts_catalog"] = node.hosts_catalog;
  all["memory_bytes"] = node.memory_bytes;
  all["used_bytes"] = node.used_bytes;
  all["slabs"] = node.slabs;
  all["corrupt_reads"] = node.corrupt_reads;
  all["host"] = node.host;
  all["zone"] = node.zone;
  all["labels"] = nb::tuple(nb::cast(node.labels));
  all["draining"] = node.draining;
  all["under_pressure"] = node.under_pressure;
  all["spill_bytes"] = node.spill_bytes;
  all["spilled_bytes"] = node.spilled_bytes;
  all["store_bytes"] = node.store_bytes;
  all["store_keys"] = node.store_keys;
  return all;
}

nb::dict fields(const StoreInfo& store) {
  nb::dict all;
  all["name"] = store.name;
  all["fingerprint"] = store.fingerprint;
  all["copies"] = store.copies;
  all["label"] = store.label;
  all["tenant"] = store.tenant;
  all["encrypted"] = store.encrypted;
  return all;
}

nb::dict fields(const TokenInfo& token) {
  nb::dict all;
  all["number"] = token.number;
  all["issued"] = token.issued;
  all["expires"] = token.expires;
  return all;
}

nb::dict fields(const TenantInfo& tenant) {
  nb::list tokens;
  for (const TokenInfo& token : tenant.tokens) tokens.append(fields(token));
  nb::dict all;
  all["name"] = tenant.name;
  all["quota_bytes"] = tenant.quota_bytes;
  all["weight"] = tenant.weight;
  all["used_bytes"] = tenant.used_bytes;
  all["tokens"] = tokens;
  return all;
}

nb::dict fields(const Holding& holding) {
  nb::dict all;
  all["region"] = holding.region;
  all["bytes"] = holding.bytes;
  all["redundant"] = holding.redundant;
  all["known"] = holding.known;
  return all;
}

nb::dict fields(const RailInfo& rail) {
  nb::dict all;
  all["nic"] = rail.nic;
  all["remote_nic"] = rail.remote_nic;
  all["up"] = rail.up;
  all["problem"] = rail.problem;
  all["bytes"] = rail.bytes;
  all["bytes_staged"] = rail.bytes_staged;
  all["gb_per_s"] = rail.gb_per_s;
  all["link_gb_per_s"] = rail.link_gb_per_s;
  return all;
}

nb::dict fields(const Route& route) {
  nb::dict detours;
  for (const Detour& detour : route.detours) detours[detour.reason.c_str()] = detour.bytes;
  nb::dict all;
  all["device"] = route.device.name();
  all["method"] = to_string(route.method);
  all["reason"] = route.reason;
  all["nics"] = nb::tuple(nb::cast(route.nics));
  all["expected_gb_per_s"] = route.expected_gb_per_s;
  all["bytes_direct"] = route.bytes_direct;
  all["bytes_staged"] = route.bytes_staged;
  all["detours"] = detours;
  return all;
}

nb::dict fields(const Path& path) {
  nb::list rails;
  for (const RailInfo& rail : path.rails) rails.append(fields(rail));
  nb::dict all;
  all["node"] = path.node;
  all["transport"] = to_string(path.transport);
  all["reason"] = path.reason;
  all["bytes_read"] = path.bytes_read;
  all["bytes_written"] = path.bytes_written;
  all["rails"] = rails;
  return all;
}

nb::dict fields(const OperationStats& stats) {
  nb::dict all;
  all["count"] = stats.count;
  all["failed"] = stats.failed;
  all["cancelled"] = stats.cancelled;
  all["bytes"] = stats.bytes;
  all["mean_seconds"] = to_seconds(stats.mean);
  all["p50_seconds"] = to_seconds(stats.p50);
  all["p90_seconds"] = to_seconds(stats.p90);
  all["p99_seconds"] = to_seconds(stats.p99);
  all["longest_seconds"] = to_seconds(stats.longest);
  return all;
}

nb::dict fields(const PacketStats& frames) {
  nb::dict all;
  all["sent"] = frames.sent;
  all["received"] = frames.received;
  all["resent"] = frames.resent;
  all["too_short"] = frames.too_short;
  all["foreign"] = frames.foreign;
  all["replayed"] = frames.replayed;
  all["damaged"] = frames.damaged;
  return all;
}

nb::dict fields(const ClientStats& stats) {
  nb::dict all;
  all["elapsed_seconds"] = to_seconds(stats.elapsed);
  all["bytes_read"] = stats.bytes_read;
  all["bytes_written"] = stats.bytes_written;
  all["reads"] = fields(stats.reads);
  all["writes"] = fields(stats.writes);
  all["gets"] = fields(stats.gets);
  all["puts"] = fields(stats.puts);
  all["queries"] = fields(stats.queries);
  all["hits"] = stats.hits;
  all["misses"] = stats.misses;
  all["waited_seconds"] = to_seconds(stats.waited);
  all["trace_file"] = stats.trace_file;
  all["trace_events_dropped"] = stats.trace_events_dropped;
  all["packets"] = fields(stats.packets);
  return all;
}

template <class Record>
nb::list fields(const std::vector<Record>& records) {
  nb::list all;
  for (const Record& record : records) all.append(fields(record));
  return all;
}

/// Tells a call that goes on after Ctrl-C that nobody waits for it any more.
class Interest {
 public:
  Interest() = default;
  Interest(const Interest&) = delete;
  Interest& operator=(const Interest&) = delete;
  ~Interest() { *is_over_ = true; }

  [[nodiscard]] auto has_ended() const {
    return [is_over = is_over_] { return is_over->load(); };
  }

 private:
  std::shared_ptr<std::atomic<bool>> is_over_ = std::make_shared<std::atomic<bool>>(false);
};

void drain(const Held<Pool>& self, const nb::bytes& node, Seconds timeout) {
  const Interest interest;
  const auto on_progress = [has_ended = interest.has_ended()](std::uint64_t /*left*/) {
    if (has_ended()) fail(ErrorCode::cancelled, "nobody waits for it any more");
  };
  run_interruptibly(
      [pool = self.get(), node = to_text(node),
       options = DrainOptions{on_progress, deadline_in(timeout)}] { pool->drain(node, options); });
}

nb::list drain_own(const Held<Node>& self) {
  const Interest interest;
  return fields(run_interruptibly(
      [node = self.get(), has_ended = interest.has_ended()] { return node->drain(has_ended); }));
}

/// Keeps an object alive and in place for as long as it is registered.
struct Enrolled {
  Borrowed borrowed;
  Held<Registration> registration;
};

Enrolled* register_buffer(const Held<Pool>& self, nb::handle object) {
  Borrowed borrowed(object, true, nullptr);
  Registration registration;
  {
    const Unlocked unlocked;
    registration = self.get()->register_buffer(borrowed.buffer(), borrowed.device());
  }
  return new Enrolled{std::move(borrowed), Held(std::move(registration))};
}

}  // namespace

void bind_pool(nb::module_& module) {
  nb::class_<Enrolled>(module, "Registration")
      .def_prop_ro(
          "method",
          [](const Enrolled& self) { return to_string(self.registration.get()->method()); })
      .def_prop_ro("reason",
                   [](const Enrolled& self) { return self.registration.get()->reason(); });

  nb::class_<EncryptionKey>(module, "EncryptionKey")
      .def("__init__", [](EncryptionKey* self, const nb::bytes& key) {
        new (self) EncryptionKey(ConstBuffer(key.data(), key.size()));
      });
  module.def("read_key", [](const nb::bytes& path) {
    return run_interruptibly([path = to_text(path)] { return EncryptionKey::from_file(path); });
  });

  nb::class_<Held<Pool>> type(module, "Pool");
  bind_tenants(type);
  type.def("create", &create)
      .def("open",
           [](const Held<Pool>& self, const nb::bytes& name, bool writes, const nb::bytes& owner,
              const Key& key, Seconds timeout) {
             const OpenOptions options{writes ? Mode::write : Mode::read, to_text(owner), key,
                                       deadline_in(timeout)};
             return Held(run_interruptibly([pool = self.get(), name = to_text(name), options] {
               return pool->open(name, options);
             }));
           })
      .def("remove",
           [](const Held<Pool>& self, const nb::bytes& name, Seconds timeout) {
             run_interruptibly([pool = self.get(), name = to_text(name),
                                deadline = deadline_in(timeout)] { pool->remove(name, deadline); });
           })
      .def("list",
           [](const Held<Pool>& self, Seconds timeout) {
             return fields(run_interruptibly([pool = self.get(), deadline = deadline_in(timeout)] {
               return pool->list(deadline);
             }));
           })
      .def("status",
           [](const Held<Pool>& self, Seconds timeout) {
             const PoolStatus status =
                 run_interruptibly([pool = self.get(), deadline = deadline_in(timeout)] {
                   return pool->status(deadline);
                 });
             return nb::make_tuple(fields(status.nodes), fields(status.regions),
                                   fields(status.stores), fields(status.tenants));
           })
      .def("store", &open_store)
      .def("remove_store",
           [](const Held<Pool>& self, const nb::bytes& name, Seconds timeout) {
             run_interruptibly(
                 [pool = self.get(), name = to_text(name), deadline = deadline_in(timeout)] {
                   pool->remove_store(name, deadline);
                 });
           })
      .def("drain", &drain)
      .def(
          "undrain",
          [](const Held<Pool>& self, const nb::bytes& node, Seconds timeout) {
            run_interruptibly([pool = self.get(), node = to_text(node),
                               deadline = deadline_in(timeout)] { pool->undrain(node, deadline); });
          })
      .def("register_buffer", &register_buffer)
      .def("stats", [](const Held<Pool>& self) { return fields(self.get()->stats()); })
      .def("routes", [](const Held<Pool>& self) { return fields(self.get()->routes()); })
      .def("paths", [](const Held<Pool>& self) { return fields(self.get()->paths()); });

  module.def("parse_redundancy",
             [](const nb::bytes& text) { return Redundancy(to_text(text)).name(); });
  module.def("connect", [](const std::string& url, const Words& words) {
    return Held(run_interruptibly([url, settings = parse_settings(words, client_settings())] {
      return connect(url, settings);
    }));
  });

  nb::class_<Held<Node>>(module, "Node")
      .def("drain", &drain_own)
      .def_prop_ro("url", [](const Held<Node>& self) { return self.get()->url(); });
  module.def("serve", [](const Words& words) {
    return Held(run_interruptibly(
        [settings = parse_settings(words, node_settings())] { return serve(settings); }));
  });
}

}  // namespace farspan::python
