// libfabric's RMA reads and writes over one connected endpoint on 127.0.0.1.
//
//     bench-libfabric server WORKING_SET tcp|net         prints "ready PORT", or "ready absent"
//     bench-libfabric client WORKING_SET tcp|net PORT

#include <netinet/in.h>
#include <rdma/fabric.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_domain.h>
#include <rdma/fi_endpoint.h>
#include <rdma/fi_errno.h>
#include <rdma/fi_rma.h>

#include <array>
#include <cstring>
#include <memory>
#include <vector>

#include "loop/driver.hpp"
#include "loop/memory.hpp"

namespace farspan::bench {
namespace {

constexpr std::uint64_t kKey = 1;

void check(ssize_t result, std::string_view action) {
  if (result >= 0) return;
  fail(ErrorCode::system, "libfabric cannot {}: {}", action,
       fi_strerror(static_cast<int>(-result)));
}

struct Close {
  void operator()(fi_info* info) const { fi_freeinfo(info); }
  template <class Object>
  void operator()(Object* object) const {
    fi_close(&object->fid);
  }
};

template <class Object>
using Owned = std::unique_ptr<Object, Close>;

/// Owns what `call` stores through its argument.
template <class Object, class Call>
Owned<Object> make(std::string_view action, Call call) {
  Object* object = nullptr;
  check(call(&object), action);
  return Owned<Object>(object);
}

/// For a listener if `port` is 0, else for a connection to that port.
/// Null if this build of libfabric lacks the provider.
Owned<fi_info> find_provider(const std::string& provider, std::uint16_t port) {
  const Owned<fi_info> hints(fi_allocinfo());
  hints->caps = FI_MSG | FI_RMA;
  hints->addr_format = FI_SOCKADDR_IN;
  hints->ep_attr->type = FI_EP_MSG;
  hints->tx_attr->msg_order = FI_ORDER_WAW;
  hints->domain_attr->threading = FI_THREAD_DOMAIN;
  hints->domain_attr->data_progress = FI_PROGRESS_MANUAL;
  hints->fabric_attr->prov_name = strdup(provider.c_str());
  fi_info* info = nullptr;
  const int result = fi_getinfo(FI_VERSION(1, 9), "127.0.0.1", std::to_string(port).c_str(),
                                port == 0 ? FI_SOURCE : 0, hints.get(), &info);
  if (result != -FI_ENODATA) check(result, "look for the provider " + provider);
  return Owned<fi_info>(info);
}

/// What either side needs for one connection.
struct Side {
  Side(const std::string& provider, std::uint16_t port) : info(find_provider(provider, port)) {
    if (!info) fail(ErrorCode::unsupported, "libfabric has no provider {}", provider);
    fabric = make<fid_fabric>("open the fabric",
                              [&](auto out) { return fi_fabric(info->fabric_attr, out, nullptr); });
    domain = make<fid_domain>("open a domain", [&](auto out) {
      return fi_domain(fabric.get(), info.get(), out, nullptr);
    });
    events = make<fid_eq>("open an event queue", [&](auto out) {
      fi_eq_attr attributes{};
      attributes.wait_obj = FI_WAIT_UNSPEC;
      return fi_eq_open(fabric.get(), &attributes, out, nullptr);
    });
    completions = make<fid_cq>("open a completion queue", [&](auto out) {
      fi_cq_attr attributes{};
      attributes.format = FI_CQ_FORMAT_CONTEXT;
      attributes.wait_obj = FI_WAIT_NONE;
      return fi_cq_open(domain.get(), &attributes, out, nullptr);
    });
  }

  void open_endpoint(fi_info* peer) {
    endpoint = make<fid_ep>("open an endpoint", [&](auto out) {
      return fi_endpoint(domain.get(), peer, out, nullptr);
    });
    check(fi_ep_bind(endpoint.get(), &events->fid, 0), "bind the event queue");
    check(fi_ep_bind(endpoint.get(), &completions->fid, FI_TRANSMIT | FI_RECV),
          "bind the completion queue");
    check(fi_enable(endpoint.get()), "enable the endpoint");
  }

  /// Returns the description of the peer that came with the event, if any.
  [[nodiscard]] fi_info* await_event(std::uint32_t expected) const {
    fi_eq_cm_entry entry{};
    std::uint32_t event = 0;
    ssize_t result = 0;
    do {
      result = fi_eq_sread(events.get(), &event, &entry, sizeof entry, -1, 0);
    } while (result == -FI_EAGAIN || result == -FI_EINTR);
    check(result, "connect");
    if (event != expected) fail(ErrorCode::protocol, "libfabric sent the event {}", event);
    return entry.info;
  }

  /// Drives the provider. Each operation's context is a flag, which its completion clears.
  void progress() {
    const ssize_t count = fi_cq_read(completions.get(), entries.data(), entries.size());
    if (count == -FI_EAGAIN || count == -FI_EINTR) return;
    if (count == -FI_EAVAIL) {
      fi_cq_err_entry error{};
      check(fi_cq_readerr(completions.get(), &error, 0), "read an error");
      check(-error.err, "finish an operation");
    }
    check(count, "read completions");
    for (ssize_t i = 0; i < count; ++i) *static_cast<int*>(entries[i].op_context) = 0;
  }

  Owned<fi_info> info;
  Owned<fid_fabric> fabric;
  Owned<fid_domain> domain;
  Owned<fid_eq> events;
  Owned<fid_cq> completions;
  Owned<fid_ep> endpoint;
  std::array<fi_cq_entry, 64> entries{};
};

void serve(std::uint64_t working_set, const std::string& provider) {
  if (!find_provider(provider, 0)) return announce("absent");
  const Pages memory = huge_private(working_set);
  Side side(provider, 0);
  const auto registration = make<fid_mr>("register memory", [&](auto out) {
    return fi_mr_reg(side.domain.get(), memory.data(), working_set,
                     FI_REMOTE_READ | FI_REMOTE_WRITE, 0, kKey, 0, out, nullptr);
  });
  const auto listener = make<fid_pep>("open a listener", [&](auto out) {
    return fi_passive_ep(side.fabric.get(), side.info.get(), out, nullptr);
  });
  check(fi_pep_bind(listener.get(), &side.events->fid, 0), "bind the listener");
  check(fi_listen(listener.get()), "listen");
  sockaddr_in address{};
  std::size_t length = sizeof address;
  check(fi_getname(&listener->fid, &address, &length), "name the listener");
  announce(std::to_string(ntohs(address.sin_port)));

  const Owned<fi_info> peer(side.await_event(FI_CONNREQ));
  side.open_endpoint(peer.get());
  check(fi_accept(side.endpoint.get(), nullptr, 0), "accept");
  static_cast<void>(side.await_event(FI_CONNECTED));
  while (true) side.progress();
}

class Libfabric final : public Contender {
 public:
  Libfabric(const std::string& provider, std::uint16_t port) : side_(provider, port) {
    side_.open_endpoint(side_.info.get());
    check(fi_connect(side_.endpoint.get(), side_.info->dest_addr, nullptr, 0), "connect");
    static_cast<void>(side_.await_event(FI_CONNECTED));
  }

  std::string version() override {
    return fmt::format("libfabric {}.{}", FI_MAJOR(fi_version()), FI_MINOR(fi_version()));
  }

  void begin(const Cell& cell) override {
    cell_ = cell;
    pending_.assign(cell.depth, 0);
  }

  void start(unsigned slot, std::span<const std::uint64_t> offsets, std::byte* buffer) override {
    const iovec local{buffer, cell_.size};
    const fi_rma_iov remote{offsets[0], cell_.size, kKey};
    const fi_msg_rma message{&local, nullptr, 1, 0, &remote, 1, &pending_[slot], 0};
    // Writes land in order, so the delivery of a group's last one confirms the others.
    const std::uint64_t level = cell_.ends_group(slot) ? FI_DELIVERY_COMPLETE : FI_INJECT_COMPLETE;
    pending_[slot] = 1;
    check(cell_.op == Op::read ? fi_readmsg(side_.endpoint.get(), &message, FI_COMPLETION)
                               : fi_writemsg(side_.endpoint.get(), &message, FI_COMPLETION | level),
          "start an operation");
  }

  void wait(unsigned slot) override {
    const unsigned confirming = cell_.op == Op::read ? slot : cell_.last_of_group(slot);
    while (pending_[slot] != 0 || pending_[confirming] != 0) side_.progress();
  }

 private:
  std::vector<int> pending_;
  Side side_;
  Cell cell_;
};

void run(Words& arguments) {
  const bool server = arguments.either("server", "client");
  const auto working_set = arguments.next<std::uint64_t>("the working set in bytes");
  const std::string provider = arguments.either("tcp", "net") ? "tcp" : "net";
  if (server) return serve(working_set, provider);
  Libfabric contender(provider, arguments.next<std::uint16_t>("the server's port"));
  take_turns(contender, working_set);
}

}  // namespace
}  // namespace farspan::bench

int main(int argc, char** argv) {
  return farspan::bench::run_program(argc, argv, farspan::bench::run);
}
