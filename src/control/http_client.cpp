#include "control/http_client.hpp"

#include <curl/curl.h>
#include <dlfcn.h>

#include <array>
#include <optional>

#include "base/fail.hpp"
#include "base/system.hpp"
#include "base/text.hpp"
#include "base/units.hpp"

namespace farspan::control {
namespace {

using Kind = HttpResult::Kind;

constexpr std::uint64_t kLongestReply = 1_GiB;
/// CURLOPT_QUICK_EXIT of libcurl 7.87: giving up does not wait for a name server.
constexpr int kQuickExit = CURLOPTTYPE_LONG + 322;

// clang-format off
#define FARSPAN_CURL_FUNCTIONS(X) \
  X(global_init) X(slist_append) X(slist_free_all) \
  X(easy_init) X(easy_cleanup) X(easy_setopt) X(easy_getinfo) X(easy_strerror) \
  X(multi_init) X(multi_cleanup) X(multi_add_handle) X(multi_remove_handle) X(multi_perform) \
  X(multi_wait) X(multi_info_read)
// clang-format on

struct Curl {
// NOLINTNEXTLINE(bugprone-macro-parentheses)
#define FARSPAN_CURL_DECLARE(name) decltype(&curl_##name) name = nullptr;
  FARSPAN_CURL_FUNCTIONS(FARSPAN_CURL_DECLARE)
#undef FARSPAN_CURL_DECLARE
};

template <class Function>
void bind(Function& function, void* library, const char* symbol) {
  function = reinterpret_cast<Function>(dlsym(library, symbol));
  if (function == nullptr) fail(ErrorCode::unsupported, "libcurl lacks {}; upgrade it", symbol);
}

Curl load() {
  void* library = nullptr;
  std::string causes;
  for (const char* name : {"libcurl.so.4", "libcurl-gnutls.so.4"}) {
    library = dlopen(name, RTLD_NOW | RTLD_LOCAL);
    if (library != nullptr) break;
    causes += fmt::format("{}; ", dlerror());  // NOLINT(concurrency-mt-unsafe)
  }
  if (library == nullptr) {
    fail(ErrorCode::unsupported, "etcd is reached through libcurl: {}install libcurl4", causes);
  }
  Curl curl;
#define FARSPAN_CURL_BIND(name) bind(curl.name, library, "curl_" #name);
  FARSPAN_CURL_FUNCTIONS(FARSPAN_CURL_BIND)
#undef FARSPAN_CURL_BIND
  if (const CURLcode code = curl.global_init(CURL_GLOBAL_DEFAULT); code != CURLE_OK) {
    fail(ErrorCode::system, "cannot start libcurl: {}", curl.easy_strerror(code));
  }
  return curl;
}

const Curl& curl() {
  static const Curl loaded = load();
  return loaded;
}

curl_socket_t open_socket(void* /*unused*/, curlsocktype /*unused*/, curl_sockaddr* address) {
  return socket(address->family, address->socktype | SOCK_CLOEXEC, address->protocol);
}

std::size_t collect(char* bytes, std::size_t /*one*/, std::size_t size, void* target) noexcept {
  auto& reply = *static_cast<std::string*>(target);
  if (reply.size() + size > kLongestReply) return 0;
  reply.append(bytes, size);
  return size;
}

HttpResult explain(CURLcode code, const std::string& words, bool is_tls) {
  const auto says = [&](const char* part) { return words.find(part) != std::string::npos; };
  switch (code) {
    case CURLE_COULDNT_CONNECT: return {Kind::unreachable, 0, "cannot connect"};
    case CURLE_PEER_FAILED_VERIFICATION:
    case CURLE_SSL_CACERT_BADFILE:
      return {Kind::misconfigured, 0, words + "; check the CA file and the host's name"};
    case CURLE_SSL_CERTPROBLEM:
      return {Kind::misconfigured, 0, words + "; check the client certificate and its key"};
    case CURLE_URL_MALFORMAT:
    case CURLE_UNSUPPORTED_PROTOCOL:
    case CURLE_WEIRD_SERVER_REPLY: return {Kind::misconfigured, 0, words + "; check the address"};
    default:
      // For these, only the words of the TLS library tell a refusal from a broken connection.
      if (says("wrong version number") || says("unexpected TLS packet")) {
        return {Kind::misconfigured, 0, words + "; it does not speak TLS"};
      }
      if (says("alert") || says("Certificate is")) {
        return {Kind::misconfigured, 0, words + "; give a client certificate that it trusts"};
      }
      // TLS 1.3 refuses a client only after the handshake, and the hang-up can overtake the alert.
      if (is_tls &&
          (code == CURLE_SEND_ERROR || code == CURLE_RECV_ERROR || code == CURLE_GOT_NOTHING)) {
        return {Kind::unreachable, 0,
                "it hung up; if that goes on, give a client certificate that it trusts"};
      }
      if (code == CURLE_GOT_NOTHING) {
        return {Kind::unreachable, 0, "it hung up, as it would if it wanted https"};
      }
      return {Kind::unreachable, 0, words};
  }
}

}  // namespace

struct HttpClient::State {
  State() = default;
  State(const State&) = delete;
  State& operator=(const State&) = delete;
  ~State() {
    const PipeGuard guard;  // TLS raises SIGPIPE under libcurl before 7.87.
    api.multi_remove_handle(multi, easy);
    api.easy_cleanup(easy);
    api.multi_cleanup(multi);
    api.slist_free_all(headers);
  }

  template <class Value>
  void set(CURLoption option, Value value) const {
    if (const CURLcode code = api.easy_setopt(easy, option, value); code != CURLE_OK) {
      fail(ErrorCode::unsupported, "libcurl refuses option {}: {}", static_cast<int>(option),
           api.easy_strerror(code));
    }
  }

  /// Drives the request to its end, unless a limit comes first.
  std::optional<CURLcode> run(const HttpLimits& limits) const {
    std::uint64_t moved = 0;
    for (Clock::time_point moved_at = Clock::now();;) {
      int count = 0;
      if (api.multi_perform(multi, &count) != CURLM_OK) return CURLE_FAILED_INIT;
      if (const CURLMsg* done = api.multi_info_read(multi, &count)) return done->data.result;

      const Clock::time_point now = Clock::now();
      curl_off_t sent = 0;
      api.easy_getinfo(easy, CURLINFO_SIZE_UPLOAD_T, &sent);
      if (const auto total = sent + reply.size(); std::exchange(moved, total) != total) {
        moved_at = now;
      }
      const Clock::time_point end = std::min<Clock::time_point>(
          moved_at + limits.silence, limits.deadline + 1s * static_cast<int>(reply.size() / 1_MiB));
      if (now >= end) return std::nullopt;
      curl_waitfd cancel{limits.cancel, CURL_WAIT_POLLIN, 0};
      api.multi_wait(multi, &cancel, 1, static_cast<int>((end - now) / 1ms) + 1, nullptr);
      if (cancel.revents != 0) return std::nullopt;
    }
  }

  const Curl& api = curl();
  CURLM* multi = api.multi_init();
  CURL* easy = api.easy_init();
  curl_slist* headers = nullptr;
  std::array<char, CURL_ERROR_SIZE> error{};
  std::string reply;
};

HttpClient::HttpClient(const TlsFiles& tls, const char* header)
    : state_(std::make_unique<State>()) {
  State& state = *state_;
  if (state.multi == nullptr || state.easy == nullptr) fail_errno("start libcurl");
  // An empty Expect saves a round trip before a large body.
  for (const char* line : {"Content-Type: application/json", "Expect:", header}) {
    state.headers = curl().slist_append(state.headers, line);
  }
  state.set(CURLOPT_HTTPHEADER, state.headers);
  state.set(CURLOPT_HTTP_VERSION, static_cast<long>(CURL_HTTP_VERSION_1_1));
  state.set(CURLOPT_PROXY, "");
  state.set(CURLOPT_NOSIGNAL, 1L);
  state.set(CURLOPT_OPENSOCKETFUNCTION, open_socket);
  state.set(CURLOPT_WRITEFUNCTION, collect);
  state.set(CURLOPT_WRITEDATA, &state.reply);
  state.set(CURLOPT_ERRORBUFFER, state.error.data());
  curl().easy_setopt(state.easy, static_cast<CURLoption>(kQuickExit), 1L);
  if (!tls.ca.empty()) {
    state.set(CURLOPT_CAINFO, tls.ca.c_str());
    curl().easy_setopt(state.easy, CURLOPT_CAPATH, nullptr);
  }
  if (!tls.cert.empty()) {
    state.set(CURLOPT_SSLCERT, tls.cert.c_str());
    state.set(CURLOPT_SSLKEY, tls.key.c_str());
    state.set(CURLOPT_KEYPASSWD, "");  // Or OpenSSL would ask at the terminal.
  }
}

HttpClient::~HttpClient() = default;

HttpResult HttpClient::post(const std::string& url, const std::string& body,
                            const HttpLimits& limits) {
  const PipeGuard guard;
  State& state = *state_;
  state.reply.clear();
  state.error[0] = '\0';
  state.set(CURLOPT_URL, url.c_str());
  state.set(CURLOPT_POSTFIELDSIZE_LARGE, static_cast<curl_off_t>(body.size()));
  state.set(CURLOPT_POSTFIELDS, body.data());
  const bool is_added = curl().multi_add_handle(state.multi, state.easy) == CURLM_OK;
  const std::optional<CURLcode> code = is_added ? state.run(limits) : CURLE_FAILED_INIT;
  curl().multi_remove_handle(state.multi, state.easy);

  if (!code) return {Kind::silent, 0, "no answer in time"};
  if (*code != CURLE_OK) {
    const char* words = state.error[0] != '\0' ? state.error.data() : curl().easy_strerror(*code);
    return explain(*code, printable(trim(words)), url.starts_with("https:"));
  }
  HttpResult result{.text = std::move(state.reply)};
  curl().easy_getinfo(state.easy, CURLINFO_RESPONSE_CODE, &result.status);
  return result;
}

}  // namespace farspan::control
