#pragma once

#include "client/store/shift.hpp"

namespace farspan::client {

/// Many visits that only ask, in one request.
class Inquiry final : public Call {
 public:
  Inquiry(Shift& shift, Keeper& keeper, std::vector<Visit*> visits)
      : Call(shift, keeper,
             std::all_of(visits.begin(), visits.end(),
                         [](const Visit* visit) { return visit->fallback.exists; })),
        visits_(std::move(visits)),
        answers_(visits_.size()) {
    requests_.reserve(visits_.size());
    for (const Visit* visit : visits_) requests_.emplace_back(visit->task.request).seed = 0;
    header = {.type = protocol::Type::value_ask, .blocks = 1};
    payload[0] = std::as_bytes(std::span(requests_));
    landing[0] = std::as_writable_bytes(std::span(answers_));
    weight = 256_KiB;
  }

  void start() override { submit(); }
  void abort(const Error& error) override {
    link_.withdraw(*this);
    finish(&error);
  }

 private:
  [[nodiscard]] bool is_dispensable() const override {
    return std::all_of(visits_.begin(), visits_.end(),
                       [](const Visit* visit) { return visit->fallback.is_sure(); });
  }
  void on_reply(transport::Reply& /*reply*/) override { finish(nullptr); }
  void on_failure(const Error& error) override { finish(&error); }

  void finish(const Error* error) {
    for (std::size_t i = 0; i < visits_.size(); ++i) {
      if (error == nullptr) visits_[i]->verdict.facts = answers_[i];
      shift_.decide(*visits_[i], error);
      shift_.end_part(*visits_[i]);
    }
    end();
  }

  const std::vector<Visit*> visits_;
  std::vector<protocol::ValueRequest> requests_;
  std::vector<protocol::ValueFacts> answers_;
};

}  // namespace farspan::client
