#pragma once

#include <array>
#include <condition_variable>
#include <deque>
#include <thread>
#include <vector>

#include "client/trace/file.hpp"
#include "client/trace/lines.hpp"

namespace farspan::client::trace {

/// A small number that differs between threads, and is always the same for one.
inline std::size_t thread_number() {
  static std::atomic<std::size_t> threads{0};
  thread_local const std::size_t own = threads++;
  return own;
}

/// The trace of one connection. Callers only put events in bounded buffers, and a thread of its own
/// writes them. Thread-safe.
class Tracer {
 public:
  /// Throws if the file cannot be written. Once it has `most_bytes`, only totals are added.
  explicit Tracer(const std::string& path, std::uint64_t most_bytes = 1_GiB);
  Tracer(const Tracer&) = delete;
  Tracer& operator=(const Tracer&) = delete;
  /// Writes what is left, and the end.
  ~Tracer();

  [[nodiscard]] const std::string& path() const { return file_.path(); }
  [[nodiscard]] std::uint64_t dropped() const { return dropped_; }

  /// Never waits for the file: what does not fit is dropped.
  void add(const Span& span);

  /// These last as long as the tracer. Equal arguments give the same one.
  [[nodiscard]] Track& node(std::string_view name, std::string_view transport);
  /// Null if there are too many different ones.
  [[nodiscard]] Pager* pager(const char* kind, std::string_view region, std::uint64_t budget,
                             std::uint64_t unit_bytes);

  /// Reads, writes and batches, from when their buffers may be touched.
  Track transfers{"transfers"};
  /// To all nodes together.
  Track requests{"requests"};
  /// Between staging and devices.
  Track copies{"copies"};
  /// All waits, and those among them that are for data to come.
  Track waits{"waits"};
  Track waits_for_data{"waits_for_data"};

 private:
  struct alignas(64) Tray {
    std::mutex mutex;
    std::vector<Span> spans;
  };

  void run();
  void write_spans();
  void write_totals(bool is_end);
  /// Returns whether they are in the file.
  bool write_lines();

  std::array<Tray, 8> trays_;
  std::atomic<std::uint64_t> dropped_{0};

  // For the thread.
  File file_;
  const std::uint64_t most_bytes_;
  Lines lines_;
  std::vector<Span> taken_;
  bool has_failed_ = false;

  std::mutex mutex_;  // Guards the next group.
  std::condition_variable stopping_;
  bool is_stopping_ = false;
  std::deque<Track> nodes_;
  std::deque<Pager> pagers_;

  std::thread thread_;
};

}  // namespace farspan::client::trace
