#include "node/watch/page_desk.hpp"

#include <algorithm>
#include <utility>

#include "base/text.hpp"

namespace farspan::node {
namespace {

/// More than the server keeps, so that those who are dropped have gone already.
constexpr std::size_t kMostAwaitingPage = 1024;

}  // namespace

PageDesk::PageDesk(const char* name, std::function<Page()> make)
    : make_(std::move(make)), routine_(name, "answer over HTTP") {
  routine_.start([this] {
    serve();
    return Duration(1h);
  });
}

void PageDesk::ask(HttpServer::Respond respond) {
  const std::lock_guard lock(mutex_);
  if (waiting_.size() == kMostAwaitingPage) waiting_.pop_front();
  waiting_.push_back(std::move(respond));
  routine_.wake();
}

void PageDesk::serve() {
  std::unique_lock lock(mutex_);
  const auto callers = std::exchange(waiting_, {});
  lock.unlock();
  if (callers.empty()) return;
  const Clock::time_point started = Clock::now();
  const auto page = std::make_shared<Page>();
  try {
    *page = make_();
  } catch (const std::exception& error) {
    *page = {503, printable(error.what()) + "\n"};
  }
  for (const HttpServer::Respond& respond : callers) respond(page);
  const Clock::time_point now = Clock::now();
  // The upper limit is for the first caller after the catalog has been away.
  routine_.sleep_until(now + std::clamp<Duration>(4 * (now - started), 20ms, 1s));
}

}  // namespace farspan::node
