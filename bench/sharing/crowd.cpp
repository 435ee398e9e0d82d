// One node, and many clients. Each is a connection with a token that asks for blocks and verifies
// them. They share one thread: a thousand of the library's own, on one core, would measure the
// scheduler and not the node.

#include <sys/resource.h>

#include <future>
#include <list>
#include <random>

#include "base/fail.hpp"
#include "base/pages.hpp"
#include "protocol/encoding.hpp"
#include "sharing/site.hpp"
#include "transport/caller.hpp"

namespace farspan::bench {
namespace {

struct Target {
  transport::Endpoint node;
  transport::Access access;
  std::uint64_t region = 0;
  protocol::Column column;
};

class Crowd {
 public:
  Crowd(const Target& target, unsigned clients) : target_(target) {
    on_loop([&] {
      for (unsigned i = 0; i < clients; ++i)
        links_.push_back(
            make_socket_link(loop_, target.node, {.timeout = 60s, .access = target.access}));
    });
  }
  Crowd(const Crowd&) = delete;
  Crowd& operator=(const Crowd&) = delete;
  ~Crowd() { loop_.stop(); }

  /// The first `active` clients each keep `depth` reads under way.
  double gb_per_s(std::size_t active, std::uint64_t size, unsigned depth, Duration time) {
    const Clock::time_point start = Clock::now();
    std::future<void> ended;
    on_loop([&] {
      reads_.clear();
      const std::size_t room = room_for(size) * active;
      if (landing_.size() < room) landing_ = Pages::anonymous(room);
      until_ = start + time;
      done_ = 0;
      running_ = active * depth;
      ended = (ending_ = {}).get_future();
      for (std::size_t i = 0; i < running_; ++i) reads_.emplace_back(*this, i % active, size).ask();
    });
    ended.get();
    if (failure_) throw Error(*failure_);
    return static_cast<double>(done_ * size) / 1e9 / to_seconds(Clock::now() - start);
  }

 private:
  /// On some processors the kernel copies three times as slowly to a place that is not aligned.
  static std::size_t room_for(std::uint64_t size) {
    return round_up(size / codec::kBlockBytes * codec::kStoredBlockBytes, codec::kBlockBytes);
  }

  class Read final : transport::Exchange {
   public:
    /// A client's replies come one after another, so they can share a buffer.
    Read(Crowd& crowd, std::size_t client, std::uint64_t size)
        : crowd_(crowd), link_(*crowd.links_[client]) {
      const std::size_t blocks = size / codec::kBlockBytes;
      header = {.type = protocol::Type::read,
                .slab = crowd.target_.column.slabs.at(0).id,
                .blocks = static_cast<std::uint16_t>(blocks)};
      std::byte* own = crowd.landing_.data() + client * room_for(size);
      landing = {std::span(own + size, blocks * sizeof(codec::Trailer)), std::span(own, size)};
    }

    void ask() {
      header.block =
          crowd_.random_() % (crowd_.target_.column.blocks / header.blocks) * header.blocks;
      link_.submit(*this);
    }

   private:
    void on_reply(transport::Reply& /*reply*/) override {
      const codec::Place place{crowd_.target_.region, crowd_.target_.column.place, header.block};
      if (codec::verify(landing[1].data(), landing[0].data(), place, header.blocks) !=
          header.blocks)
        return on_failure({ErrorCode::corrupt, "a read gave wrong bytes"});
      ++crowd_.done_;
      Clock::now() < crowd_.until_ ? ask() : crowd_.end_one();
    }
    void on_failure(const Error& error) override {
      crowd_.failure_ = error;
      crowd_.end_one();
    }
    void on_silence(const Error& /*error*/) override { patient_since.reset(); }

    Crowd& crowd_;
    transport::Link& link_;
  };

  void on_loop(const std::function<void()>& task) {
    std::promise<void> done;
    loop_.post([&] {
      task();
      done.set_value();
    });
    done.get_future().get();
  }

  void end_one() {
    if (--running_ == 0) ending_.set_value();
  }

  const Target& target_;
  transport::Loop loop_{"bench-crowd", {}};
  const transport::Loop::Demand demand_{loop_};
  std::vector<std::unique_ptr<transport::Link>> links_;
  std::list<Read> reads_;
  Pages landing_;
  std::mt19937_64 random_{1};
  Clock::time_point until_;
  std::uint64_t done_ = 0;
  std::size_t running_ = 0;
  std::promise<void> ending_;
  std::optional<Error> failure_;
};

Target make_target(Site& site, std::uint64_t size) {
  const std::string token = site.add_tenant();
  Pool pool = connect("farspan://" + site.address(), {.token_file = token});
  Region region = pool.create("r", size);
  const std::vector<std::byte> bytes = test::random_bytes(4_MiB, 1);
  for (std::uint64_t at = 0; at < size; at += bytes.size()) region.write(at, bytes).wait();

  const auto credential = [own = protocol::Credential::read_token(token)] { return own; };
  const auto node = transport::Endpoint::tcp(site.address(), 0, 10s);
  transport::Caller caller({.timeout = 60s, .access = {credential, true}});
  const auto opened = protocol::decode<protocol::RegionReply>(
      caller.call(node, {protocol::Type::open, encode(protocol::RegionRequest{.name = "r"})}));
  return {node, {credential}, opened.region.id, opened.region.columns().at(0)};
}

}  // namespace

void measure_crowd(const Effort& effort) {
  if (rlimit limit{}; getrlimit(RLIMIT_NOFILE, &limit) == 0) {
    limit.rlim_cur = limit.rlim_max;
    setrlimit(RLIMIT_NOFILE, &limit);
  }
  // So that one slab holds the region.
  Site quiet(true, 8 * effort.region_bytes);
  Site crowded(true, 8 * effort.region_bytes);
  const Target near = make_target(quiet, effort.region_bytes);
  const Target far = make_target(crowded, effort.region_bytes);
  Crowd few(near, 16);
  Crowd many(far, effort.crowd);
  many.gb_per_s(effort.crowd, 4_KiB, 1, 0s);
  fmt::print(
      "| Reads | Best of 1, 4 and 16 clients, GB/s | {0} connected, 4 of them busy | {0}, all busy "
      "|\n"
      "|---|---|---|---|\n",
      effort.crowd);
  for (const auto& shape : {std::pair(4_KiB, 32U), {64_KiB, 4}, {1_MiB, 2}}) {
    const auto turn_of = [&shape](Crowd& crowd, std::size_t active) {
      return [&crowd, &shape, active](Duration time) {
        return crowd.gb_per_s(active, shape.first, shape.second, time);
      };
    };
    const auto speeds = take_turns(effort, {turn_of(few, 1), turn_of(few, 4), turn_of(few, 16),
                                            turn_of(many, 4), turn_of(many, effort.crowd)});
    const auto& best = *std::max_element(speeds.begin(), speeds.begin() + 3,
                                         [](auto& a, auto& b) { return median(a) < median(b); });
    fmt::print("| {}, {} in flight each | {:.2f} | {:.2f} | {:.2f} |\n", format_size(shape.first),
               shape.second, median(best), ratio(speeds[3], best), ratio(speeds[4], best));
  }
}

}  // namespace farspan::bench
