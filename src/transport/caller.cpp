#include "transport/caller.hpp"

#include "base/fail.hpp"
#include "base/units.hpp"
#include "transport/tls.hpp"

namespace farspan::transport {
namespace {

Error shutting_down() { return {ErrorCode::cancelled, "this process is leaving the pool"}; }

}  // namespace

class Caller::Call final : public Exchange {
 public:
  Call(Caller& caller, Link& link, std::string node, Request request, Callback callback)
      : caller_(caller),
        link_(link),
        node_(std::move(node)),
        request_(std::move(request)),
        callback_(std::move(callback)) {}

  void start(std::list<Call>::iterator self) {
    self_ = self;
    header = request_.header;
    header.type = request_.type;
    landing = request_.landing;
    repeatable = request_.repeatable;
    payload[0] = bytes_of(request_.payload);
    if (request_.patient) patient_since = started_;
    if (request_.limit != Clock::time_point::max()) timer_.fire_by(request_.limit);
    link_.submit(*this);
  }

  void on_silence(const Error& error) override {
    link_.withdraw(*this);
    on_failure(error);
  }

 private:
  void on_reply(Reply& reply) override {
    const std::string text(text_of(reply.payload));
    callback_(&text, nullptr);
    caller_.calls_.erase(self_);
  }

  void on_failure(const Error& error) override {
    callback_(nullptr, &error);
    caller_.calls_.erase(self_);
  }

  void on_limit() {
    on_silence(make_error(ErrorCode::timed_out,
                          "the deadline passed after {} of waiting for node {}",
                          format_duration(Clock::now() - started_), node_));
  }

  Caller& caller_;
  Link& link_;
  const std::string node_;
  const Request request_;
  const Callback callback_;
  const Clock::time_point started_ = Clock::now();
  Loop::Timer timer_{caller_.loop_, [this] { on_limit(); }};
  std::list<Call>::iterator self_;
};

Caller::Caller(LinkOptions options) : options_(std::move(options)) {
  // OpenSSL is slow the first time, which must not pass for a node's silence, or hold up a loop.
  if (options_.access.credential) static_cast<void>(Tls(protocol::Credential{}));
}

Caller::~Caller() { shut_down(); }

void Caller::shut_down() {
  std::call_once(shut_down_, [this] {
    cancel_all();
    loop_.stop();
  });
}

void Caller::start(const Endpoint& endpoint, Request request, Callback callback) {
  loop_.post([this, endpoint, request = std::move(request), callback = std::move(callback)] {
    if (is_cancelled_) {
      const Error error = shutting_down();
      return callback(nullptr, &error);
    }
    if (endpoint.addresses.empty()) {
      const Error error(ErrorCode::unavailable, endpoint.problem);
      return callback(nullptr, &error);
    }
    const std::pair key(endpoint.name, endpoint.node);
    // Each node that has ever been called would otherwise leave one.
    if (!links_.contains(key))
      std::erase_if(links_, [](const auto& each) { return each.second->is_unused(); });
    auto& link = links_[key];
    if (!link) link = make_socket_link(loop_, endpoint, options_);
    calls_.emplace_front(*this, *link, endpoint.name, request, callback).start(calls_.begin());
  });
}

std::future<std::string> Caller::start(const Endpoint& endpoint, Request request) {
  using Outcome = std::pair<std::string, std::optional<Error>>;
  auto promise = std::make_shared<std::promise<Outcome>>();
  auto outcome = promise->get_future();
  start(endpoint, std::move(request), [promise](const std::string* reply, const Error* error) {
    if (error == nullptr) return promise->set_value({*reply, std::nullopt});
    promise->set_value({{}, *error});
  });
  return std::async(std::launch::deferred, [outcome = std::move(outcome)]() mutable {
    auto [reply, error] = outcome.get();
    if (error) throw Error(*error);
    return reply;
  });
}

void Caller::cancel_all() {
  auto done = std::make_shared<std::promise<void>>();
  loop_.post([this, done] {
    is_cancelled_ = true;
    while (!calls_.empty()) calls_.front().on_silence(shutting_down());
    links_.clear();
    done->set_value();
  });
  done->get_future().wait();
}

}  // namespace farspan::transport
