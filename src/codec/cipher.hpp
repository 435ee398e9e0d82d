#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <string_view>
#include <vector>

#include "codec/block.hpp"
#include "farspan/buffer.hpp"

struct evp_cipher_ctx_st;

namespace farspan::codec {

/// HMAC-SHA256.
using Mac = std::array<std::byte, 32>;
[[nodiscard]] Mac mac(ConstBuffer key, ConstBuffer text);

/// AES-256-GCM under one key. Thread-safe.
///
/// Its nonces count up from 96 random bits, so it must not be used on both sides of a fork.
class Cipher {
  struct Free {
    void operator()(evp_cipher_ctx_st* context) const;
  };
  using Context = std::unique_ptr<evp_cipher_ctx_st, Free>;

 public:
  explicit Cipher(const Mac& key);
  Cipher(const Cipher&) = delete;
  Cipher& operator=(const Cipher&) = delete;
  ~Cipher();

  /// One thread's use of it, for any number of messages. A message is bound to `place`, which is
  /// not kept with it. `out` is where it lies, or apart from it.
  class Pass {
   public:
    explicit Pass(const Cipher& cipher);
    Pass(const Pass&) = delete;
    Pass& operator=(const Pass&) = delete;
    ~Pass();

    [[nodiscard]] Seal encrypt(ConstBuffer place, ConstBuffer plain, std::byte* out);
    /// Returns false, and leaves zeros, unless it is what was encrypted for that place.
    [[nodiscard]] bool decrypt(ConstBuffer place, ConstBuffer secret, Seal seal, std::byte* out);

    // A region's blocks are bound to their offsets in it.
    [[nodiscard]] Seal encrypt_block(std::uint64_t offset, const std::byte* plain, std::byte* out);
    /// In place. One with no seal has never been written, and must be zeros.
    [[nodiscard]] bool decrypt_block(std::uint64_t offset, std::byte* block, const Seal& seal);

   private:
    bool run(ConstBuffer place, ConstBuffer in, std::byte* out);

    const Cipher& cipher_;
    Context context_;
  };

 private:
  Mac key_;
  std::uint32_t nonce_lead_;
  mutable std::atomic<std::uint64_t> nonce_count_;
  mutable std::mutex mutex_;
  mutable std::vector<Context> spares_;  // With the key set; guarded by `mutex_`.
};

}  // namespace farspan::codec
