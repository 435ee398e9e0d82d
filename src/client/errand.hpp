#pragma once

#include <memory>
#include <vector>

#include "client/atlas.hpp"
#include "client/buffers.hpp"
#include "client/plan.hpp"

namespace farspan::client {

class Step;

/// What fetching and storing a segment share: a request to each slab that takes part, and waiting
/// for news of the slabs when those are not enough. All calls are made on the step's lane.
///
/// It ends by calling the step, after which it must not be touched: the step may be in use again.
class Errand {
 public:
  Errand(const Errand&) = delete;
  Errand& operator=(const Errand&) = delete;

  /// The nodes that it is waiting for, for messages.
  [[nodiscard]] std::string awaited() const;

 protected:
  struct Leg final : transport::Exchange {
    enum class State { unused, pending, done, failed };

    explicit Leg(Errand& owner) : errand(owner) {}
    [[nodiscard]] bool is_pending() const { return state == State::pending; }
    [[nodiscard]] bool failed_with(ErrorCode code) const {
      return state == State::failed && error->code() == code;
    }

    void prepare() override { errand.prepare(*this); }
    void prepare_in(std::byte* room, codec::Cache cache) override {
      if (!errand.prepare_in(*this, room, cache)) Exchange::prepare_in(room, cache);
    }
    void on_progress(std::size_t bytes) override { errand.on_progress(*this, bytes); }
    void on_pieces(std::size_t offset, transport::Bytes pieces) override {
      errand.on_pieces(*this, offset, pieces);
    }
    void on_reply(transport::Reply& reply) override;
    void on_late() override;
    void on_failure(const Error& cause) override;
    void on_silence(const Error& cause) override;

    Errand& errand;
    /// Null if the piece has none.
    Slab* slab = nullptr;
    State state = State::unused;
    bool is_late = false;
    /// Set if it has failed, or lacks some blocks.
    std::optional<Error> error;

    /// Its blocks, which are the step's own if `is_in_place`.
    codec::Piece view;
    bool is_in_place = false;
    std::size_t checked = 0;
    std::vector<codec::Trailer> trailers;
    std::vector<std::uint32_t> sums;
    Buffers::Loan buffer;
    /// Registered memory in which a NIC's read seemed to leave block `at` damaged.
    struct {
      const transport::rdma::Registered* memory = nullptr;
      std::size_t at = 0;
      std::uint32_t checksum = 0;
    } suspect;
  };

  explicit Errand(Step& step) : step_(step) {}
  ~Errand() = default;

  virtual void prepare(Leg& leg) = 0;
  /// As Exchange::prepare_in. Returns false if it has no better way than a plain copy.
  virtual bool prepare_in(Leg& /*leg*/, std::byte* /*room*/, codec::Cache /*cache*/) {
    return false;
  }
  virtual void on_progress(Leg& /*leg*/, std::size_t /*bytes*/) {}
  virtual void on_pieces(Leg& /*leg*/, std::size_t /*offset*/, transport::Bytes /*pieces*/) {}
  /// The leg is done, has failed or is late.
  virtual void on_news(Leg& leg) = 0;
  /// Follows `reconsider_soon`.
  virtual void reconsider() = 0;

  /// Takes back its requests, and gives back its memory.
  void let_go();
  /// Starts afresh with a leg for each piece, and then one for each slab that is being filled.
  void take_holders();
  [[nodiscard]] const Holders& holders() const { return *holders_; }
  [[nodiscard]] bool holders_have_changed() const;
  [[nodiscard]] std::span<const std::unique_ptr<Leg>> legs() const {
    return {legs_.data(), count_};
  }
  [[nodiscard]] Leg& leg(std::size_t index) const { return *legs_[index]; }
  [[nodiscard]] bool any_failed_with(ErrorCode code) const;

  /// Fills in the view of the leg of this piece.
  void lay_out(std::uint32_t piece);
  /// The step's own blocks of a data piece, without trailers.
  [[nodiscard]] codec::Piece own_blocks(std::uint32_t piece) const;
  [[nodiscard]] transport::Link& link(const Leg& leg) const;
  /// Has a read of the leg's piece land in its view.
  void prepare_landing(Leg& leg);
  /// `in_place` if the blocks that move are the step's own.
  void submit(Leg& leg, protocol::Type type, Leg::Alert alert, bool in_place);
  void withdraw(Leg& leg) const;

  void ask(std::span<const std::uint64_t> doubted = {});
  [[nodiscard]] bool has_asked() const { return question_ != 0; }
  [[nodiscard]] Atlas::Answer answer() const { return atlas_->answer(question_); }
  [[nodiscard]] bool may_ask_again() const;
  /// For when too few slabs are left: whether the catalog may yet name others.
  bool awaits_other_slabs();
  void reconsider_soon();
  /// Whether the trouble has lasted for this share of the timeout, if the caller set no deadline.
  [[nodiscard]] bool is_out_of_patience(int share = 1) const;
  /// The bytes, and what is wrong with each of their slabs.
  [[nodiscard]] Error shortfall(std::string_view remark = {}) const;

  [[nodiscard]] Step& step() const { return step_; }
  [[nodiscard]] Atlas& atlas() const { return *atlas_; }
  [[nodiscard]] Redundancy redundancy() const { return atlas_->redundancy(); }
  [[nodiscard]] std::uint32_t epoch() const { return epoch_; }

 private:
  [[nodiscard]] Duration timeout() const;

  Step& step_;
  Atlas* atlas_ = nullptr;
  std::uint32_t epoch_ = 0;
  const Holders* holders_ = nullptr;
  std::vector<std::unique_ptr<Leg>> legs_;
  std::size_t count_ = 0;

  std::uint64_t question_ = 0;
  Clock::time_point asked_at_;
  std::optional<Clock::time_point> troubled_since_;
  std::optional<transport::Loop::Timer> timer_;
};

}  // namespace farspan::client
