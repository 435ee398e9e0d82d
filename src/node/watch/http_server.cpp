#include "node/watch/http_server.hpp"

#include <algorithm>
#include <array>

#include "base/fail.hpp"
#include "base/system.hpp"
#include "base/units.hpp"
#include "transport/socket.hpp"

namespace farspan::node {
namespace {

constexpr std::size_t kMostVisits = 256;
constexpr std::size_t kLongestHead = 8_KiB;

std::string_view reason_phrase(int status) {
  switch (status) {
    case 200: return "OK";
    case 400: return "Bad Request";
    case 404: return "Not Found";
    case 405: return "Method Not Allowed";
    case 431: return "Request Header Fields Too Large";
    default: return "Service Unavailable";
  }
}

}  // namespace

class HttpServer::Visit final : public transport::Loop::Watcher,
                                public std::enable_shared_from_this<Visit> {
 public:
  enum class Stage { asking, waiting, taking, over };

  Visit(HttpServer& server, Descriptor socket) : server_(server), socket_(std::move(socket)) {
    limit_.fire_by(Clock::now() + kLongestVisit);
  }
  Visit(const Visit&) = delete;
  Visit& operator=(const Visit&) = delete;
  ~Visit() { server_.loop_.unwatch(socket_.get()); }

  [[nodiscard]] Stage stage() const { return stage_; }

  void on_ready(std::uint32_t /*events*/) override {
    if (stage_ == Stage::asking) {
      receive();
    } else if (stage_ == Stage::taking) {
      send();
    }
  }

 private:
  void wait_for(std::uint32_t events) {
    try {
      server_.loop_.watch(socket_.get(), events, *this);
    } catch (const Error&) {
      end();
    }
  }

  void receive() {
    std::array<char, kLongestHead> room{};
    iovec part{room.data(), room.size() - request_.size()};
    const ssize_t got = transport::receive_some(socket_.get(), {&part, 1});
    if (got < 0) return end();
    request_.append(room.data(), got);
    if (request_.find("\n\r\n") != std::string::npos || request_.find("\n\n") != std::string::npos)
      return route();
    if (request_.size() == kLongestHead) return refuse(431, "the request is too long");
    wait_for(EPOLLIN);
  }

  /// Only the first line matters: "GET /path?query HTTP/1.1".
  void route() {
    const std::string_view line = std::string_view(request_).substr(0, request_.find('\n'));
    const std::size_t first = line.find(' ');
    const std::size_t last = line.rfind(' ');
    if (first == last || !line.substr(last).starts_with(" HTTP/1."))
      return refuse(400, "this is not an HTTP/1 request");
    wants_text_ = !line.starts_with("HEAD ");
    if (wants_text_ && !line.starts_with("GET ")) return refuse(405, "only GET and HEAD work here");
    const std::string_view target = line.substr(first + 1, last - first - 1);
    path_ = target.substr(0, target.find('?'));
    stage_ = Stage::waiting;
    server_.loop_.unwatch(socket_.get());
    patience_.fire_by(Clock::now() + kPatience);
    server_.router_(
        path_, [&loop = server_.loop_, self = weak_from_this()](std::shared_ptr<const Page> page) {
          loop.post([self, page = std::move(page)] {
            if (const auto visit = self.lock()) visit->reply(page);
          });
        });
  }

  void refuse(int status, const std::string& why) {
    reply(std::make_shared<const Page>(Page{status, why + "\n"}));
  }

  void reply(std::shared_ptr<const Page> page) {
    if (stage_ >= Stage::taking) return;
    stage_ = Stage::taking;
    page_ = std::move(page);
    head_ = fmt::format(
        "HTTP/1.1 {} {}\r\nContent-Type: {}\r\nContent-Length: {}\r\nAllow: GET, HEAD\r\n"
        "Connection: close\r\n\r\n",
        page_->status, reason_phrase(page_->status), page_->type, page_->text.size());
    unsent_ = {{{head_.data(), head_.size()},
                {const_cast<char*>(page_->text.data()), wants_text_ ? page_->text.size() : 0}}};
    send();
  }

  void send() {
    const ssize_t result = transport::send_some(socket_.get(), unsent_);
    if (result < 0) return end();
    auto sent = static_cast<std::size_t>(result);
    for (iovec& part : unsent_) {
      const std::size_t step = std::min(sent, part.iov_len);
      part = {static_cast<char*>(part.iov_base) + step, part.iov_len - step};
      sent -= step;
    }
    unsent_[0].iov_len + unsent_[1].iov_len == 0 ? end() : wait_for(EPOLLOUT);
  }

  void end() {
    stage_ = Stage::over;
    server_.loop_.unwatch(socket_.get());
    socket_.reset();
    server_.loop_.post([&visits = server_.visits_] {
      visits.remove_if([](const auto& visit) { return visit->stage() == Stage::over; });
    });
  }

  HttpServer& server_;
  Descriptor socket_;
  Stage stage_ = Stage::asking;
  std::string request_;
  std::string path_;
  bool wants_text_ = true;
  std::shared_ptr<const Page> page_;
  std::string head_;
  std::array<iovec, 2> unsent_{};
  transport::Loop::Timer limit_{server_.loop_, [this] { end(); }};
  transport::Loop::Timer patience_{server_.loop_, [this] { refuse(503, server_.overdue_(path_)); }};
};

HttpServer::HttpServer(Descriptor listener, Router router,
                       std::function<std::string(std::string_view)> overdue)
    : router_(std::move(router)),
      overdue_(std::move(overdue)),
      most_visits_(std::clamp<std::size_t>(descriptor_limit() / 16, 8, kMostVisits)),
      listener_(std::move(listener)) {
  loop_.post([this] { open(); });
}

HttpServer::~HttpServer() { stop(); }

void HttpServer::stop() {
  loop_.stop();
  visits_.clear();
  listener_.reset();
}

void HttpServer::open() {
  try {
    loop_.watch(listener_.get(), EPOLLIN, door_);
  } catch (const Error&) {
    reopener_.fire_by(Clock::now() + 100ms);
  }
}

void HttpServer::accept() {
  Descriptor socket(accept4(listener_.get(), nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC));
  if (socket) {
    make_room();
    visits_.emplace_back(std::make_shared<Visit>(*this, std::move(socket)))->on_ready(EPOLLIN);
  } else if (errno == EMFILE || errno == ENFILE || errno == ENOMEM || errno == ENOBUFS) {
    // The connection stays in the backlog, so going on would spin.
    loop_.unwatch(listener_.get());
    reopener_.fire_by(Clock::now() + 100ms);
  }
}

/// The oldest that keeps this end waiting goes, so that those who say nothing keep nobody out.
void HttpServer::make_room() {
  if (visits_.size() < most_visits_) return;
  const auto slow = std::find_if(visits_.begin(), visits_.end(), [](const auto& visit) {
    return visit->stage() != Visit::Stage::waiting;
  });
  visits_.erase(slow != visits_.end() ? slow : visits_.begin());
}

}  // namespace farspan::node
