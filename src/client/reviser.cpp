#include "client/reviser.hpp"

#include "client/pool.hpp"

namespace farspan::client {
namespace {

constexpr Duration kPeriod = 1s;

}  // namespace

template <class T>
void Reviser::add_to(std::vector<std::weak_ptr<T>>& list, std::weak_ptr<T> item) {
  const std::lock_guard lock(mutex_);
  if (!thread_.joinable()) thread_ = start_thread("farspan-revise", [this] { run(); });
  if (list.size() == list.capacity()) {
    std::erase_if(list, [](const auto& other) { return other.expired(); });
  }
  list.push_back(std::move(item));
}

template <class T>
std::vector<std::weak_ptr<T>> Reviser::open_ones(std::vector<std::weak_ptr<T>>& list) {
  const std::lock_guard lock(mutex_);
  std::erase_if(list, [](const auto& item) { return item.expired(); });
  return list;
}

void Reviser::add(std::weak_ptr<Atlas> atlas) { add_to(atlases_, std::move(atlas)); }

void Reviser::add(std::weak_ptr<Directory> directory) {
  add_to(directories_, std::move(directory));
}

void Reviser::note_removal(std::string_view store) {
  for (const auto& known : open_ones(directories_)) {
    if (const auto directory = known.lock(); directory && directory->record().name == store)
      directory->revise();
  }
}

void Reviser::wake() {
  if (is_asked_.exchange(true)) return;
  const std::lock_guard lock(mutex_);
  changed_.notify_all();
}

void Reviser::stop() {
  is_stopping_ = true;
  {
    const std::lock_guard lock(mutex_);
    changed_.notify_all();
  }
  if (thread_.joinable()) thread_.join();
}

void Reviser::run() {
  for (Clock::time_point next = Clock::now() + kPeriod; !is_stopping_;) {
    {
      std::unique_lock lock(mutex_);
      changed_.wait_until(lock, next, [this] { return is_asked_ || is_stopping_; });
    }
    answer_questions();
    if (Clock::now() < next) continue;
    try {
      if (looks_out_) look_out();
    } catch (const std::exception& error) {
      log::debug("cannot look for changes to the pool: {}", error.what());
    }
    next = Clock::now() + kPeriod;
  }
}

void Reviser::answer_questions() {
  if (!is_asked_.exchange(false)) return;
  for (const auto& known : open_ones(atlases_)) {
    if (const auto atlas = known.lock(); atlas && atlas->has_question()) atlas->revise();
  }
}

void Reviser::look_out() {
  const auto atlases = open_ones(atlases_);
  const auto directories = open_ones(directories_);
  if (atlases.empty() && directories.empty()) return;
  std::map<Peer*, std::vector<protocol::Heat>> heat;
  for (const auto& known : atlases) {
    if (const auto atlas = known.lock()) atlas->collect_heat(heat);
  }
  for (auto& [peer, slabs] : heat) peer->report_heat(pool_.lane(0), std::move(slabs));

  // Not for long, since questions wait meanwhile.
  const protocol::RegionReply news = pool_.session().find_node(Clock::now() + 2 * kPeriod);
  if (!news.reaches_catalog) return;
  for (const auto& known : directories) {
    if (const auto directory = known.lock()) directory->keep_up(news.members);
  }
  for (const auto& known : atlases) {
    answer_questions();
    const auto atlas = known.lock();
    if (!atlas || atlas->is_removed()) continue;
    if (atlas->is_behind(news.layouts) || atlas->has_untold_tears()) atlas->revise();
  }
}

}  // namespace farspan::client
