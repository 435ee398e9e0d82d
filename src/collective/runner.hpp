#pragma once

#include <optional>

#include "base/pages.hpp"
#include "codec/reduce.hpp"
#include "collective/program.hpp"
#include "collective/request.hpp"
#include "transport/line/line.hpp"

namespace farspan::collective {

/// Carries out one rank's programs, one after another. It never blocks.
class Runner {
 public:
  class Lines {
   public:
    /// Null while it is being set up. Throws as a line does.
    virtual transport::Line* line_to(unsigned peer) = 0;

   protected:
    ~Lines() = default;
  };

  Runner(Lines& lines, unsigned size, std::size_t message_bytes)
      : lines_(lines), size_(size), message_bytes_(message_bytes) {}

  /// For the runs that follow. It outlives them.
  void load(const Program& program);

  /// Takes the steps of a small call one after another, with none of the bookkeeping, for as long
  /// as its messages come within microseconds. Returns how many it has taken. For shared memory,
  /// where what has been sent is there at once.
  std::size_t dash(const Order& order);

  /// Goes on after the first `steps_taken`. The order outlives the run. If it `is_dry`, only the
  /// first envelope of each step is sent.
  void start(const Order& order, bool is_dry, std::size_t steps_taken = 0);
  /// Does a bounded amount of what can be done, and returns whether there was any.
  bool advance();
  [[nodiscard]] bool is_done() const { return steps_left_ == 0 && is_flushed_; }
  /// Once it is set, nothing more happens.
  [[nodiscard]] const std::optional<protocol::Trouble>& trouble() const { return trouble_; }

  /// As Line::arm.
  void arm();
  /// The ranks from which a message is due next, or to which one is, ascending.
  [[nodiscard]] std::vector<unsigned> awaited() const;

 private:
  /// A step's next slice. Lines carry them in ascending order.
  struct Turn {
    std::uint64_t time = 0;
    std::uint32_t slice = 0;
    std::uint32_t step = 0;
    friend auto operator<=>(const Turn&, const Turn&) = default;
  };
  struct Progress {
    std::uint64_t bytes = 0;
    std::uint32_t slices = 0;
    std::uint32_t done = 0;
  };

  void take(const Order& order, bool is_dry);
  [[nodiscard]] std::uint64_t bytes_of(const Step& step) const;
  bool serve(std::size_t index);
  [[nodiscard]] bool is_ready(const Turn& turn) const;
  bool send(transport::Line& line, const Turn& turn);
  bool receive(transport::Line& line, const Turn& turn);
  void compute(const Turn& turn, const std::byte* from, std::size_t bytes);
  void note_mismatch(const Turn& turn, const transport::Envelope& envelope);
  [[nodiscard]] std::uint32_t bytes_of(const Turn& turn) const;
  [[nodiscard]] std::byte* address(const Turn& turn, Place place, unsigned slot) const;

  Lines& lines_;
  const unsigned size_;
  const std::size_t message_bytes_;
  Pages scratch_;

  const Program* program_ = nullptr;
  const Order* order_ = nullptr;
  codec::Reducer reducer_{};
  std::uint64_t digest_ = 0;
  std::size_t whole_slice_bytes_ = 0;
  /// That, or 0 in a dry run.
  std::size_t slice_bytes_ = 0;
  std::size_t slot_bytes_ = 0;
  std::vector<Progress> progress_;
  /// For each queue a heap, with the earliest turn first.
  std::vector<std::vector<Turn>> turns_;
  std::vector<transport::Line*> open_;
  std::size_t steps_left_ = 0;
  std::size_t next_queue_ = 0;
  std::size_t moved_ = 0;
  bool is_flushed_ = false;
  bool has_dashed_ = false;
  std::optional<protocol::Trouble> trouble_;
};

}  // namespace farspan::collective
