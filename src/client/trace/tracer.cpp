#include "client/trace/tracer.hpp"

#include "base/fail.hpp"
#include "base/log.hpp"
#include "base/system.hpp"
#include "base/units.hpp"

namespace farspan::client::trace {
namespace {

/// What a killed process loses of its trace.
constexpr Duration kWritePeriod = 50ms;
constexpr Duration kFullFilePeriod = 2s;
constexpr std::size_t kTraySpans = 32'768;
constexpr std::size_t kWriteBytes = 32_KiB;
constexpr std::size_t kMostPagers = 1024;

}  // namespace

Tracer::Tracer(const std::string& path, std::uint64_t most_bytes)
    : file_(path), most_bytes_(most_bytes) {
  lines_.add_head();
  file_.append(std::exchange(lines_.text, {}));
  thread_ = start_thread("farspan-trace", [this] { run(); });
}

Tracer::~Tracer() {
  {
    const std::lock_guard lock(mutex_);
    is_stopping_ = true;
  }
  stopping_.notify_one();
  thread_.join();
}

void Tracer::add(const Span& span) {
  Tray& tray = trays_[thread_number() % trays_.size()];
  const std::lock_guard lock(tray.mutex);
  if (tray.spans.size() < kTraySpans) return tray.spans.push_back(span);
  ++dropped_;
}

Track& Tracer::node(std::string_view name, std::string_view transport) {
  const std::string escaped = escape(name);
  const std::lock_guard lock(mutex_);
  for (Track& known : nodes_) {
    if (known.name == escaped && known.transport == transport) return known;
  }
  Track& added = nodes_.emplace_back();
  added.kind = "node";
  added.name = escaped;
  added.transport = transport;
  return added;
}

Pager* Tracer::pager(const char* kind, std::string_view region, std::uint64_t budget,
                     std::uint64_t unit_bytes) {
  const std::string name = "of " + escape(region);
  const std::lock_guard lock(mutex_);
  for (Pager& known : pagers_) {
    if (known.budget == budget && known.unit_bytes == unit_bytes && known.track.name == name &&
        std::string_view(known.track.kind) == kind)
      return &known;
  }
  if (pagers_.size() == kMostPagers) {
    ++dropped_;
    return nullptr;
  }
  Pager& added = pagers_.emplace_back();
  added.track.kind = kind;
  added.track.name = name;
  added.budget = budget;
  added.unit_bytes = unit_bytes;
  return &added;
}

void Tracer::run() {
  for (bool is_end = false; !is_end;) {
    {
      std::unique_lock lock(mutex_);
      is_end = stopping_.wait_for(lock, file_.size() < most_bytes_ ? kWritePeriod : kFullFilePeriod,
                                  [this] { return is_stopping_; });
    }
    write_spans();
    write_totals(is_end);
  }
}

void Tracer::write_spans() {
  for (Tray& tray : trays_) {
    {
      const std::lock_guard lock(tray.mutex);
      tray.spans.swap(taken_);
    }
    std::size_t written = 0;
    for (std::size_t i = 0; i < taken_.size() && !has_failed_ && file_.size() < most_bytes_; ++i) {
      lines_.add_span(taken_[i]);
      if ((lines_.text.size() >= kWriteBytes || i + 1 == taken_.size()) && write_lines())
        written = i + 1;
    }
    dropped_ += taken_.size() - written;
    taken_.clear();
  }
}

void Tracer::write_totals(bool is_end) {
  std::vector<Track*> tracks{&transfers, &requests, &copies, &waits, &waits_for_data};
  std::vector<Pager*> pagers;
  {
    const std::lock_guard lock(mutex_);
    for (Track& node : nodes_) tracks.push_back(&node);
    for (Pager& pager : pagers_) pagers.push_back(&pager);
  }
  // Both lists grow, so each has every other id.
  for (std::size_t i = 0; i < tracks.size(); ++i) lines_.add_totals(2 * i, *tracks[i]);
  for (std::size_t i = 0; i < pagers.size(); ++i) lines_.add_totals(2 * i + 1, *pagers[i]);
  lines_.add_state(dropped_, is_end);
  write_lines();
}

bool Tracer::write_lines() {
  try {
    if (!has_failed_) file_.append(lines_.text);
  } catch (const Error& error) {
    has_failed_ = true;
    log::say(fmt::format("{}; it ends here, and the program goes on", error.what()));
  }
  lines_.text.clear();
  return !has_failed_;
}

}  // namespace farspan::client::trace
