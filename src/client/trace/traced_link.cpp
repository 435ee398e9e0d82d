#include "client/trace/traced_link.hpp"

#include <deque>
#include <unordered_map>

namespace farspan::client::trace {
namespace {

const char* verb_of_request(protocol::Type type) {
  switch (type) {
    case protocol::Type::write:
    case protocol::Type::value_put: return "send to";
    case protocol::Type::lookup:
    case protocol::Type::value_ask: return "ask";
    default: return "fetch from";
  }
}

class TracedLink final : public transport::Link {
 public:
  TracedLink(Link& link, Tracer& tracer, Track& node) : link_(link), tracer_(tracer), node_(node) {}

  void submit(transport::Exchange& exchange) override {
    if (spare_.empty()) spare_.push_back(&proxies_.emplace_back(*this));
    Proxy& proxy = *spare_.back();
    spare_.pop_back();
    // Whether it has been sent changes with no callback. To its owner it seems never to be, which
    // at worst has a write that is given up sent twice.
    exchange.at = {};
    proxy.real = &exchange;
    proxy.follow();
    proxy.at = {};
    proxy.since = Clock::now();
    proxy.bytes = exchange.exact_bytes != 0 ? exchange.exact_bytes
                                            : exchange.header.blocks * codec::kBlockBytes;
    const protocol::Type type = exchange.header.type;
    if (type == protocol::Type::value_ask || type == protocol::Type::lookup) proxy.bytes = 0;
    for (Track* track : {&node_, &tracer_.requests}) track->gauge.enter(proxy.since, proxy.bytes);
    submitted_.emplace(&exchange, &proxy);
    link_.submit(proxy);
  }

  void withdraw(transport::Exchange& exchange) override {
    Proxy& proxy = *submitted_.at(&exchange);
    link_.withdraw(proxy);
    end(proxy, "withdrawn");
  }

  bool is_prompt() override { return link_.is_prompt(); }

 private:
  /// Stands in for an exchange, whose callbacks the link would otherwise call unseen. They are
  /// reused and never freed, since a callback may withdraw its own exchange.
  struct Proxy final : transport::Exchange {
    explicit Proxy(TracedLink& link) : owner(link) {}

    /// Takes over what the exchange's owner has set.
    void follow() {
      if (real == nullptr) return;
      const auto own = at;
      static_cast<Exchange&>(*this) = *real;
      at = own;
    }
    /// Passes on what the link has changed.
    [[nodiscard]] Exchange& updated() const {
      real->alert = alert;
      real->repeatable = repeatable;
      real->memory = memory;
      return *real;
    }

    void prepare() override {
      updated().prepare();
      follow();
    }
    void on_progress(std::size_t landed) override { updated().on_progress(landed); }
    void on_pieces(std::size_t offset, transport::Bytes pieces) override {
      updated().on_pieces(offset, pieces);
    }
    void on_late() override {
      updated().on_late();
      follow();
    }
    void on_silence(const Error& error) override {
      updated().on_silence(error);
      follow();
    }
    void on_reply(transport::Reply& reply) override {
      Exchange& exchange = updated();
      owner.end(*this, nullptr, reply.is_brief);
      exchange.on_reply(reply);
    }
    void on_failure(const Error& error) override {
      Exchange& exchange = updated();
      owner.end(*this, "failed");
      exchange.on_failure(error);
    }

    TracedLink& owner;
    /// Null while it is spare.
    Exchange* real = nullptr;
    Clock::time_point since;
    std::uint64_t bytes = 0;
  };

  void end(Proxy& proxy, const char* trouble, bool is_brief = false) {
    const Clock::time_point now = Clock::now();
    const std::uint64_t bytes = is_brief ? 0 : proxy.bytes;
    const auto moved = trouble == nullptr ? std::optional(bytes) : std::nullopt;
    for (Track* track : {&node_, &tracer_.requests})
      track->gauge.leave(proxy.since, now, proxy.bytes, moved);
    tracer_.add(
        {verb_of_request(proxy.header.type), &node_.name, proxy.since, now, bytes, trouble});
    submitted_.erase(std::exchange(proxy.real, nullptr));
    spare_.push_back(&proxy);
  }

  Link& link_;
  Tracer& tracer_;
  Track& node_;
  std::deque<Proxy> proxies_;
  std::vector<Proxy*> spare_;
  std::unordered_map<transport::Exchange*, Proxy*> submitted_;
};

}  // namespace

std::unique_ptr<transport::Link> make_traced_link(transport::Link& link, Tracer& tracer,
                                                  Track& node) {
  return std::make_unique<TracedLink>(link, tracer, node);
}

}  // namespace farspan::client::trace
