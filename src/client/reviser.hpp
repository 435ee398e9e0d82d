#pragma once

#include <condition_variable>
#include <thread>

#include "client/atlas.hpp"
#include "client/store/roll.hpp"

namespace farspan::client {

/// A thread that keeps the atlases of a client's open regions up to date: when transfers ask, and
/// within moments of any change to the pool's slabs. It also tells nodes which slabs are in use,
/// and keeps open stores' directories up to date.
/// Thread-safe.
class Reviser {
 public:
  /// Without `looks_out` it acts only when it is asked.
  Reviser(Pool& pool, bool looks_out) : pool_(pool), looks_out_(looks_out) {}

  void add(std::weak_ptr<Atlas> atlas);
  void add(std::weak_ptr<Directory> directory);
  /// This client has removed the store with that name.
  void note_removal(std::string_view store);
  /// An atlas has a question.
  void wake();
  /// Interrupt the session first.
  void stop();

 private:
  void run();
  template <class T>
  void add_to(std::vector<std::weak_ptr<T>>& list, std::weak_ptr<T> item);
  template <class T>
  std::vector<std::weak_ptr<T>> open_ones(std::vector<std::weak_ptr<T>>& list);
  void answer_questions();
  void look_out();

  Pool& pool_;
  const bool looks_out_;
  std::atomic<bool> is_asked_{false};
  std::atomic<bool> is_stopping_{false};
  std::mutex mutex_;  // Guards the rest.
  std::condition_variable changed_;
  std::vector<std::weak_ptr<Atlas>> atlases_;
  std::vector<std::weak_ptr<Directory>> directories_;
  std::thread thread_;
};

}  // namespace farspan::client
