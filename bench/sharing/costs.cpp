// What tokens and TLS cost one client.

#include <fmt/core.h>

#include "sharing/site.hpp"

namespace farspan::bench {

void measure_authentication(const Effort& effort) {
  Site open(false, 2 * effort.region_bytes);
  Site closed(true, 2 * effort.region_bytes);
  Site sealed(true, 2 * effort.region_bytes, {"--tls-data"});
  fmt::print("| TCP | No secret, GB/s | With a token | And `--tls-data` |\n|---|---|---|---|\n");
  for (const Mode mode : {Mode::read, Mode::write}) {
    for (const auto& [size, depth] : {std::pair(4_KiB, 32U), {1_MiB, 4}}) {
      const bench_io::Options options{mode, size, depth, effort.region_bytes};
      std::array works{Work(open.connect(), options), Work(closed.connect(), options),
                       Work(sealed.connect(), options)};
      std::vector<std::function<double(Duration)>> contenders;
      contenders.reserve(works.size());
      for (Work& work : works)
        contenders.emplace_back([&work](Duration time) { return work.gb_per_s(time); });
      const auto speeds = take_turns(effort, contenders);
      fmt::print("| {} {}, {} in flight | {:.2f} | {:.3f} | {:.2f} |\n",
                 mode == Mode::read ? "Read" : "Write", format_size(size), depth, median(speeds[0]),
                 ratio(speeds[1], speeds[0]), ratio(speeds[2], speeds[0]));
    }
  }
}

}  // namespace farspan::bench
