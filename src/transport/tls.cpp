#include "transport/tls.hpp"

#include <openssl/err.h>
#include <openssl/ssl.h>

#include "base/fail.hpp"

namespace farspan::transport {
namespace {

[[noreturn]] void fail_to_set_up_tls() {
  const char* reason = ERR_reason_error_string(ERR_get_error());
  ERR_clear_error();
  fail(ErrorCode::system, "OpenSSL cannot set up TLS 1.3: {}",
       reason != nullptr ? reason : "it gives no reason");
}

/// Whether `input` starts with a whole record, which is one whole handshake message. OpenSSL would
/// set aside up to 170 KiB on the word of its first nine bytes.
bool has_whole_opening(const ByteQueue& input) {
  constexpr std::size_t kRecordHeader = 5;
  constexpr std::size_t kMessageHeader = 4;
  constexpr std::size_t kMostOpeningBytes = 8192;
  if (input.size() < kRecordHeader + kMessageHeader) return false;
  const auto at = [&](std::size_t index) { return static_cast<std::size_t>(input.data()[index]); };
  const std::size_t record = at(3) << 8U | at(4);
  const std::size_t message = at(6) << 16U | at(7) << 8U | at(8);
  if (record > kMostOpeningBytes || record != kMessageHeader + message)
    fail(ErrorCode::denied, "its TLS handshake does not start like that of a Farspan client");
  return input.size() >= kRecordHeader + record;
}

}  // namespace

struct Tls::Callbacks {
  static Tls& of(BIO* bio) { return *static_cast<Tls*>(BIO_get_data(bio)); }
  static Tls& of(SSL* ssl) { return of(SSL_get_rbio(ssl)); }

  static int give(BIO* bio, char* into, std::size_t wanted, std::size_t* given) {
    ByteQueue& input = of(bio).input;
    *given = std::min(wanted, input.size());
    std::copy_n(input.data(), *given, reinterpret_cast<std::byte*>(into));
    input.consume(*given);
    BIO_clear_retry_flags(bio);
    if (*given == 0) BIO_set_retry_read(bio);
    return *given != 0 ? 1 : 0;
  }

  static int take(BIO* bio, const char* from, std::size_t size, std::size_t* taken) {
    try {
      of(bio).output.append(bytes_of({from, *taken = size}));
      return 1;
    } catch (const std::bad_alloc&) {
      return 0;
    }
  }

  static long control(BIO* /*bio*/, int command, long /*number*/, void* /*pointer*/) {
    return command == BIO_CTRL_FLUSH ? 1 : 0;
  }

  /// Null if it cannot be made.
  static SSL_SESSION* session_for(SSL* ssl, const protocol::Key& key) {
    constexpr std::array<unsigned char, 2> kAes128GcmSha256{0x13, 0x01};
    SSL_SESSION* session = SSL_SESSION_new();
    if (session != nullptr && SSL_SESSION_set1_master_key(session, key.data(), key.size()) == 1 &&
        SSL_SESSION_set_cipher(session, SSL_CIPHER_find(ssl, kAes128GcmSha256.data())) == 1 &&
        SSL_SESSION_set_protocol_version(session, TLS1_3_VERSION) == 1)
      return session;
    SSL_SESSION_free(session);
    return nullptr;
  }

  static int offer_key(SSL* ssl, const EVP_MD* /*digest*/, const unsigned char** name,
                       std::size_t* size, SSL_SESSION** session) {
    // OpenSSL copies it before it returns to us.
    thread_local std::string text;
    text = of(ssl).identity().text();
    *name = reinterpret_cast<const unsigned char*>(text.data());
    *size = text.size();
    return (*session = session_for(ssl, of(ssl).credential_.key)) != nullptr ? 1 : 0;
  }

  /// OpenSSL takes the first key that is found, and fails unless the caller has it too.
  static int find_key(SSL* ssl, const unsigned char* name, std::size_t size,
                      SSL_SESSION** session) {
    Tls& tls = of(ssl);
    try {
      const auto identity = protocol::Identity::parse({reinterpret_cast<const char*>(name), size});
      if (!identity) return 0;
      tls.credential_ = tls.secret_->credential(*identity);
    } catch (const std::exception&) {
      return 0;
    }
    tls.has_credential_ = true;
    return (*session = session_for(ssl, tls.credential_.key)) != nullptr ? 1 : 0;
  }

  /// These two last as long as the process, whose threads may outlive its exit handlers.
  static SSL_CTX* context() {
    static SSL_CTX* const made = [] {
      OPENSSL_init_ssl(OPENSSL_INIT_NO_ATEXIT, nullptr);
      SSL_CTX* own = SSL_CTX_new(TLS_method());
      if (own == nullptr || SSL_CTX_set_min_proto_version(own, TLS1_3_VERSION) != 1 ||
          SSL_CTX_set_max_proto_version(own, TLS1_3_VERSION) != 1 ||
          SSL_CTX_set_ciphersuites(own, "TLS_AES_128_GCM_SHA256") != 1)
        fail_to_set_up_tls();
      SSL_CTX_set_options(own, SSL_OP_NO_TICKET);
      SSL_CTX_clear_options(own, SSL_OP_ALLOW_NO_DHE_KEX | SSL_OP_ENABLE_MIDDLEBOX_COMPAT);
      SSL_CTX_set_session_cache_mode(own, SSL_SESS_CACHE_OFF);
      SSL_CTX_set_num_tickets(own, 0);
      SSL_CTX_set_mode(own, SSL_MODE_RELEASE_BUFFERS);
      SSL_CTX_set_psk_use_session_callback(own, offer_key);
      SSL_CTX_set_psk_find_session_callback(own, find_key);
      return own;
    }();
    return made;
  }

  static BIO_METHOD* queues() {
    static BIO_METHOD* const made = [] {
      BIO_METHOD* own = BIO_meth_new(BIO_get_new_index() | BIO_TYPE_SOURCE_SINK, "farspan");
      if (own == nullptr) fail_to_set_up_tls();
      BIO_meth_set_read_ex(own, give);
      BIO_meth_set_write_ex(own, take);
      BIO_meth_set_ctrl(own, control);
      return own;
    }();
    return made;
  }
};

Tls::Tls(const protocol::Credential& own) : credential_(own), has_credential_(true) {
  start();
  // It trusts no authority, so no certificate can stand in for the key.
  SSL_set_verify(ssl_.get(), SSL_VERIFY_PEER, nullptr);
  SSL_set_connect_state(ssl_.get());
  shake_hands();
}

Tls::Tls(const protocol::Secret& secret) : secret_(&secret) {}

Tls::~Tls() { OPENSSL_cleanse(credential_.key.data(), credential_.key.size()); }

void Tls::start() {
  ssl_ = {SSL_new(Callbacks::context()), SSL_free};
  BIO* bio = ssl_ ? BIO_new(Callbacks::queues()) : nullptr;
  if (bio == nullptr) fail_to_set_up_tls();
  BIO_set_data(bio, this);
  BIO_set_init(bio, 1);
  SSL_set_bio(ssl_.get(), bio, bio);
}

bool Tls::shake_hands() {
  // So late, because a session takes more memory than a stranger should.
  if (!ssl_) {
    if (!has_whole_opening(input)) return false;
    start();
    SSL_set_accept_state(ssl_.get());
  }
  ERR_clear_error();
  const int result = SSL_do_handshake(ssl_.get());
  if (result != 1 && SSL_get_error(ssl_.get(), result) == SSL_ERROR_WANT_READ) return false;
  ERR_clear_error();
  if (result != 1 || SSL_session_reused(ssl_.get()) != 1 || !has_credential_)
    fail(ErrorCode::denied, "the two ends of a TLS handshake do not have the same key");
  is_established_ = true;
  const ByteQueue early = std::move(early_);
  write({early.data(), early.size()});
  return true;
}

void Tls::write(Bytes plain) {
  if (!is_established_) return early_.append(plain);
  std::size_t written = 0;
  if (plain.empty() || SSL_write_ex(ssl_.get(), plain.data(), plain.size(), &written) == 1) return;
  ERR_clear_error();
  fail(ErrorCode::unavailable, "its TLS session has broken");
}

std::size_t Tls::read(std::span<std::byte> plain) {
  if (!is_established_ && !shake_hands()) return 0;
  ERR_clear_error();
  std::size_t filled = 0;
  for (std::size_t got = 0; filled < plain.size(); filled += got) {
    if (SSL_read_ex(ssl_.get(), plain.data() + filled, plain.size() - filled, &got) == 1) continue;
    if (SSL_get_error(ssl_.get(), 0) == SSL_ERROR_WANT_READ) break;
    ERR_clear_error();
    fail(ErrorCode::unavailable, "a TLS record was changed on its way, or ended the session");
  }
  return filled;
}

}  // namespace farspan::transport
