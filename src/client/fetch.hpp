#pragma once

#include "client/errand.hpp"

namespace farspan::client {

/// Reads and verifies a segment's blocks. While all is well it touches only the pieces that it
/// wants, and they land in place. For one that is missing, slow or damaged it also reads another
/// copy or the rest of the stripes, into buffers, and takes what is complete first.
class Fetch final : public Errand {
 public:
  explicit Fetch(Step& step) : Errand(step) {}

  /// `wanted` are data pieces; of copies, the first stands for all. It may end at once.
  void start(codec::PieceSet wanted);
  void stop() { let_go(); }

 private:
  /// What to read: the first is best.
  enum class Rank { window, prompt, doubtful, absent };
  using Views = std::array<codec::Piece, codec::kMaxPieces>;

  /// How to get the wanted blocks of one stripe.
  struct Recipe {
    codec::PieceSet missing = 0;
    codec::PieceSet sources = 0;

    [[nodiscard]] bool works() const { return missing == 0 || sources != 0; }
    friend bool operator==(const Recipe&, const Recipe&) = default;
  };

  void begin_round();
  [[nodiscard]] Rank rank(std::uint32_t piece) const;
  [[nodiscard]] std::optional<std::uint32_t> best_unused() const;
  void launch(std::uint32_t piece, bool in_place);
  void request(Leg& leg, protocol::Type type);
  bool check_reply(Leg& leg);

  void advance();
  [[nodiscard]] bool is_whole_in_place() const;
  bool launch_more();
  [[nodiscard]] Views views() const;
  [[nodiscard]] Recipe recipe(const Views& from, std::size_t stripe) const;
  [[nodiscard]] bool can_assemble() const;
  [[nodiscard]] bool has_mixed_versions() const;
  bool assemble();
  bool decrypt(const Views& rebuilt, codec::PieceSet missing, std::size_t first, std::size_t stop);
  void end(const Error* error);

  void prepare(Leg& leg) override;
  void on_pieces(Leg& leg, std::size_t offset, transport::Bytes pieces) override;
  void on_progress(Leg& leg, std::size_t bytes) override;
  void on_news(Leg& leg) override;
  void reconsider() override;

  codec::PieceSet wanted_ = 0;
  /// Stripes that an earlier round has put in place. Later rounds land in buffers.
  codec::StripeSet resolved_;
  bool is_first_round_ = true;
  /// Of encrypted blocks that are rebuilt, by piece.
  std::vector<codec::Trailer> rebuilt_trailers_;
  std::vector<std::uint32_t> rebuilt_sums_;
};

}  // namespace farspan::client
