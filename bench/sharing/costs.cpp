// What tokens, TLS and encryption cost one client.

#include <fmt/core.h>
#include <openssl/evp.h>

#include "base/fail.hpp"
#include "sharing/site.hpp"

namespace farspan::bench {
namespace {

/// OpenSSL at its best: one endless message, in a buffer that stays cached.
double cipher_gb_per_s(Duration time) {
  const std::unique_ptr<EVP_CIPHER_CTX, void (*)(EVP_CIPHER_CTX*)> context(EVP_CIPHER_CTX_new(),
                                                                           EVP_CIPHER_CTX_free);
  std::vector<unsigned char> bytes(64_KiB, 1);
  bool works = EVP_DecryptInit_ex(context.get(), EVP_aes_256_gcm(), nullptr, bytes.data(),
                                  bytes.data()) == 1;
  std::uint64_t total = 0;
  const Clock::time_point start = Clock::now();
  for (int size = 0; works && Clock::now() - start < time; total += size) {
    works = EVP_DecryptUpdate(context.get(), bytes.data(), &size, bytes.data(),
                              static_cast<int>(bytes.size())) == 1;
  }
  if (!works) fail(ErrorCode::system, "OpenSSL cannot compute AES-256-GCM");
  return static_cast<double>(total) / 1e9 / to_seconds(Clock::now() - start);
}

}  // namespace

void measure_encryption(const Effort& effort) {
  Site site(false, 3 * effort.region_bytes);
  fmt::print(
      "| Reads | Plain, GB/s | The cipher | Their bound | Encrypted | Against the bound |\n"
      "|---|---|---|---|---|---|\n");
  for (const Transport transport : {Transport::tcp, Transport::shm}) {
    for (const auto& [size, depth] : {std::pair(4_KiB, 32U), {1_MiB, 4}}) {
      bench_io::Options options{Mode::read, size, depth, effort.region_bytes};
      Work plain(site.connect({.transport = transport}), options);
      options.placement.key = EncryptionKey(test::random_bytes(EncryptionKey::kBytes, 1));
      Work encrypted(site.connect({.transport = transport}), options);
      const auto speeds =
          take_turns(effort, {[&](Duration time) { return plain.gb_per_s(time); }, cipher_gb_per_s,
                              [&](Duration time) { return encrypted.gb_per_s(time); }});
      // One core does both, so their times add up.
      std::vector<double> bounds(effort.turns);
      for (std::size_t round = 0; round < bounds.size(); ++round)
        bounds[round] = 1 / (1 / speeds[0][round] + 1 / speeds[1][round]);
      fmt::print("| {} {}, {} in flight | {:.2f} | {:.2f} | {:.2f} | {:.2f} | {:.2f} |\n",
                 to_string(transport), format_size(size), depth, median(speeds[0]),
                 median(speeds[1]), median(bounds), median(speeds[2]), ratio(speeds[2], bounds));
    }
  }
}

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
