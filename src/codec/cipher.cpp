#include "codec/cipher.hpp"

#include <openssl/core_names.h>
#include <openssl/err.h>
#include <openssl/evp.h>
#include <openssl/hmac.h>

#include <algorithm>
#include <cstring>

#include "base/fail.hpp"
#include "base/system.hpp"

namespace farspan::codec {
namespace {

unsigned char* octets(std::byte* bytes) { return reinterpret_cast<unsigned char*>(bytes); }
const unsigned char* octets(const std::byte* bytes) {
  return reinterpret_cast<const unsigned char*>(bytes);
}

void require_openssl(bool has_worked) {
  if (!has_worked) fail(ErrorCode::system, "OpenSSL cannot compute AES-256-GCM or HMAC-SHA256");
}

std::array<OSSL_PARAM, 2> tag_parameter(Seal& seal) {
  return {{OSSL_PARAM_octet_string(OSSL_CIPHER_PARAM_AEAD_TAG, seal.tag.data(), seal.tag.size()),
           OSSL_PARAM_END}};
}

}  // namespace

Mac mac(ConstBuffer key, ConstBuffer text) {
  Mac result{};
  require_openssl(HMAC(EVP_sha256(), key.data(), static_cast<int>(key.size()), octets(text.data()),
                       text.size(), octets(result.data()), nullptr) != nullptr);
  return result;
}

void Cipher::Free::operator()(evp_cipher_ctx_st* context) const { EVP_CIPHER_CTX_free(context); }

Cipher::Cipher(const Mac& key)
    : key_(key), nonce_lead_(static_cast<std::uint32_t>(random_id())), nonce_count_(random_id()) {
  // An OpenSSL without this cipher is found out now, and not by a transfer.
  const Pass first(*this);
}

Cipher::~Cipher() { OPENSSL_cleanse(key_.data(), key_.size()); }

Cipher::Pass::Pass(const Cipher& cipher) : cipher_(cipher) {
  if (const std::lock_guard lock(cipher.mutex_); !cipher.spares_.empty()) {
    context_ = std::move(cipher.spares_.back());
    cipher.spares_.pop_back();
    return;
  }
  context_.reset(EVP_CIPHER_CTX_new());
  require_openssl(context_ &&
                  EVP_EncryptInit_ex2(context_.get(), EVP_aes_256_gcm(), octets(cipher.key_.data()),
                                      nullptr, nullptr) == 1);
}

Cipher::Pass::~Pass() {
  const std::lock_guard lock(cipher_.mutex_);
  cipher_.spares_.push_back(std::move(context_));
}

bool Cipher::Pass::run(ConstBuffer place, ConstBuffer in, std::byte* out) {
  int size = 0;
  return EVP_CipherUpdate(context_.get(), nullptr, &size, octets(place.data()),
                          static_cast<int>(place.size())) == 1 &&
         EVP_CipherUpdate(context_.get(), octets(out), &size, octets(in.data()),
                          static_cast<int>(in.size())) == 1 &&
         EVP_CipherFinal_ex(context_.get(), octets(out), &size) == 1;
}

Seal Cipher::Pass::encrypt(ConstBuffer place, ConstBuffer plain, std::byte* out) {
  Seal seal;
  const std::uint64_t count = cipher_.nonce_count_.fetch_add(1, std::memory_order_relaxed);
  std::memcpy(seal.nonce.data(), &cipher_.nonce_lead_, sizeof cipher_.nonce_lead_);
  std::memcpy(seal.nonce.data() + sizeof cipher_.nonce_lead_, &count, sizeof count);
  require_openssl(EVP_EncryptInit_ex2(context_.get(), nullptr, nullptr, octets(seal.nonce.data()),
                                      nullptr) == 1 &&
                  run(place, plain, out) &&
                  EVP_CIPHER_CTX_get_params(context_.get(), tag_parameter(seal).data()) == 1);
  return seal;
}

bool Cipher::Pass::decrypt(ConstBuffer place, ConstBuffer secret, Seal seal, std::byte* out) {
  if (EVP_DecryptInit_ex2(context_.get(), nullptr, nullptr, octets(seal.nonce.data()),
                          tag_parameter(seal).data()) == 1 &&
      run(place, secret, out)) {
    return true;
  }
  // TLS on this thread would take what is left there for an error of its own.
  ERR_clear_error();
  std::fill_n(out, secret.size(), std::byte{});
  return false;
}

Seal Cipher::Pass::encrypt_block(std::uint64_t offset, const std::byte* plain, std::byte* out) {
  return encrypt({&offset, sizeof offset}, {plain, kBlockBytes}, out);
}

bool Cipher::Pass::decrypt_block(std::uint64_t offset, std::byte* block, const Seal& seal) {
  if (seal != Seal()) return decrypt({&offset, sizeof offset}, {block, kBlockBytes}, seal, block);
  static constexpr std::array<std::byte, kBlockBytes> kZeros{};
  if (std::memcmp(block, kZeros.data(), kBlockBytes) == 0) return true;
  std::fill_n(block, kBlockBytes, std::byte{});
  return false;
}

}  // namespace farspan::codec
