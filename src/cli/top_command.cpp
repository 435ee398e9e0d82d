#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <future>
#include <memory>
#include <thread>

#include "base/fail.hpp"
#include "base/units.hpp"
#include "cli/client.hpp"
#include "cli/commands.hpp"
#include "cli/top_frame.hpp"

namespace farspan::cli {
namespace {

/// Enough to pass over a frozen node to another, and then to wait for the rest.
constexpr Duration kLongestLook = 4s;
constexpr Duration kShortestInterval = 100ms;
constexpr Duration kLongestInterval = 24h;

struct TopSettings {
  Client client;
  Duration interval = 1s;
  std::optional<std::uint64_t> count;
};

/// The pool's status takes the catalog and lists every region, so it is asked for seldom, and
/// beside the frames.
class StatusFeed {
 public:
  explicit StatusFeed(const Pool& pool) : pool_(pool) { ask(); }

  void await() const { next_.wait(); }

  const std::optional<PoolStatus>& latest() {
    if (next_.valid() && next_.wait_for(0s) == std::future_status::ready) status_ = next_.get();
    return status_;
  }

  void refresh() {
    if (!next_.valid() && Clock::now() - asked_at_ >= 5s) ask();
  }

 private:
  void ask() {
    asked_at_ = Clock::now();
    next_ = std::async(std::launch::async, [&pool = pool_]() -> std::optional<PoolStatus> {
      try {
        return pool.status(kLongestLook);
      } catch (const Error&) {
        return std::nullopt;
      }
    });
  }

  const Pool& pool_;
  Clock::time_point asked_at_;
  std::optional<PoolStatus> status_;
  std::future<std::optional<PoolStatus>> next_;
};

bool is_screen() {
  const char* kind = std::getenv("TERM");  // NOLINT(concurrency-mt-unsafe)
  return isatty(STDOUT_FILENO) != 0 && (kind == nullptr || std::string_view(kind) != "dumb");
}

/// Draws over the last frame, cut to the window. It sets no mode, so any signal may end it.
std::string redrawn(std::string_view text) {
  winsize window{};
  if (ioctl(STDOUT_FILENO, TIOCGWINSZ, &window) != 0 || window.ws_row < 3 || window.ws_col < 2)
    window = {UINT16_MAX, UINT16_MAX, 0, 0};
  std::string screen = "\x1b[H";
  for (int row = 1; !text.empty(); ++row) {
    const auto left = std::count(text.begin(), text.end(), '\n');
    if (row + 1 == window.ws_row && left > 1) {
      screen += fmt::format("({} more lines)\x1b[K\n", left);
      break;
    }
    const std::size_t end = text.find('\n');
    std::size_t shown = std::min<std::size_t>(end, window.ws_col - 1);
    while (shown != 0 && (static_cast<unsigned char>(text[shown]) & 0xC0U) == 0x80) --shown;
    screen += fmt::format("{}\x1b[K\n", text.substr(0, shown));
    text.remove_prefix(end + 1);
  }
  return screen + "\x1b[J";
}

int show_top(TopSettings& settings) {
  const bool redraws = is_screen() && !settings.client.json && settings.count != 1U;
  const std::uint64_t count = settings.count.value_or(redraws ? 0 : 1);
  const Pool pool = settings.client.connect();
  StatusFeed feed(pool);
  TopHistory history;
  Clock::time_point looked_at = Clock::now();
  history.next(pool.activity(kLongestLook), {});
  feed.await();
  TopFrame frame;
  for (std::uint64_t shown = 0; count == 0 || shown < count; ++shown) {
    feed.refresh();
    std::this_thread::sleep_until(looked_at + settings.interval);
    looked_at = Clock::now();
    try {
      const Activity activity = pool.activity(kLongestLook);
      frame = history.next(activity, feed.latest());
    } catch (const Error& error) {
      if (error.code() == ErrorCode::denied) throw;
      frame = {.problem = error.what()};
    }
    if (settings.client.json) {
      print(format_top_json(frame));
    } else {
      print(redraws ? redrawn(format_top(frame)) : (shown == 0 ? "" : "\n") + format_top(frame));
    }
  }
  const bool all_answer = std::all_of(frame.nodes.begin(), frame.nodes.end(),
                                      [](const auto& node) { return node.now.problem.empty(); });
  return frame.problem.empty() && all_answer ? kFine : kFailed;
}

}  // namespace

void add_top_command(Command& parent) {
  auto settings = std::make_shared<TopSettings>();
  Command& command =
      parent.add_command("top", "Watch the nodes' and tenants' bandwidth, latency and repair");
  command.details =
      "A tenant sees its own figures and the nodes' totals, and the administrator sees all. Nodes "
      "do not see reads through shared memory or by RDMA. With --json, each frame is one line. The "
      "exit status is 1 if a node did not answer for the last frame.";
  command.examples = {"farspan top", "farspan top --secret-file secret --interval 5s",
                      "farspan top --json --count 0 | jq '.nodes[].out_bytes_per_s'"};
  command.add({.name = "--interval",
               .placeholder = "TIME",
               .help = "The time between frames",
               .fallback = "1s",
               .assign = [&interval = settings->interval](std::string_view text) {
                 interval = parse_duration(text);
                 if (interval < kShortestInterval || interval > kLongestInterval)
                   fail(ErrorCode::invalid_argument, "it must be from 100ms to 24h");
               }});
  command.add({.name = "--count",
               .placeholder = "N",
               .help =
                   "How many frames to show, or 0 for no end; by default 0 on a terminal, and 1 "
                   "when piped or with --json",
               .assign = [&count = settings->count](std::string_view text) {
                 count_into(count.emplace(0))(text);
               }});
  settings->client.declare(command);
  command.run = [settings] { return show_top(*settings); };
}

}  // namespace farspan::cli
