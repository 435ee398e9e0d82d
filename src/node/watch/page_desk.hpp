#pragma once

#include <deque>

#include "control/routine.hpp"
#include "node/watch/http_server.hpp"

namespace farspan::node {

/// Makes a page that may block, on a thread of its own. Each caller gets one that was begun after
/// it asked, those who ask together share one, and the thread rests between pages, however
/// many ask. Thread-safe.
class PageDesk {
 public:
  /// What `make` throws becomes a 503.
  PageDesk(const char* name, std::function<Page()> make);

  void ask(HttpServer::Respond respond);
  [[nodiscard]] control::Routine& routine() { return routine_; }

 private:
  void serve();

  const std::function<Page()> make_;
  std::mutex mutex_;
  std::deque<HttpServer::Respond> waiting_;  // Guarded by `mutex_`.
  control::Routine routine_;
};

}  // namespace farspan::node
