#include "hub/http.h"

#include <curl/curl.h>

#include <algorithm>
#include <cctype>
#include <exception>

#include "base/encoding.h"
#include "base/file.h"
#include "base/interruption.h"

namespace caravan {
namespace {

constexpr int kMaxRedirects = 10;

struct Origin {
  std::string scheme, host, port;

  std::string text() const { return fmt::format("{}://{}:{}", scheme, host, port); }
};

// Parsed by libcurl, so that the host that is judged is the one that it connects to.
Origin origin_of(const std::string& url) {
  const std::unique_ptr<CURLU, decltype(&curl_url_cleanup)> parsed(curl_url(), curl_url_cleanup);
  const auto part = [&](CURLUPart which) {
    char* text = nullptr;
    curl_url_get(parsed.get(), which, &text, CURLU_DEFAULT_PORT);
    const std::unique_ptr<char, decltype(&curl_free)> owner(text, curl_free);
    return to_lower(text == nullptr ? "" : text);
  };
  if (curl_url_set(parsed.get(), CURLUPART_URL, url.c_str(), 0) != CURLUE_OK ||
      !part(CURLUPART_SCHEME).starts_with("http")) {
    fail("'{}' is not an http:// or https:// address; check HF_ENDPOINT", printable(url.substr(0, url.find('?'))));
  }
  return {part(CURLUPART_SCHEME), part(CURLUPART_HOST), part(CURLUPART_PORT)};
}

CURL* new_handle() {
  static const CURLcode started = curl_global_init(CURL_GLOBAL_DEFAULT);
  CURL* curl = started == CURLE_OK ? curl_easy_init() : nullptr;
  if (curl == nullptr) fail("libcurl could not start: {}", curl_easy_strerror(started));
  return curl;
}

// A libcurl that came in a wheel expects the certificates where the system that built it keeps them.
const char* relocated_certificates() {
  const char* expected = curl_version_info(CURLVERSION_NOW)->cainfo;
  if (expected == nullptr || is_present(expected)) return nullptr;
  for (const char* path : {
           "/etc/ssl/certs/ca-certificates.crt",                 // Debian, Ubuntu, Arch
           "/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem",  // Fedora, RHEL
           "/etc/pki/tls/certs/ca-bundle.crt",                   // their older name
           "/etc/ssl/ca-bundle.pem",                             // SUSE
           "/etc/ssl/cert.pem",
       }) {
    if (is_present(path)) return path;
  }
  return nullptr;
}

// What libcurl's callbacks fill in. An exception must not unwind through C, so it waits in `failure`.
struct Transfer {
  CURL* curl;
  const HttpGet& request;
  HttpReply reply;
  std::exception_ptr failure;

  void take_header(std::string_view line) {
    if (line.starts_with("HTTP/")) reply.headers.clear();  // those of a proxy, or of an interim reply
    const size_t colon = line.find(':');
    if (colon == std::string_view::npos) return;
    std::string_view value = line.substr(colon + 1);
    value.remove_prefix(std::min(value.find_first_not_of(" \t"), value.size()));
    reply.headers[to_lower(line.substr(0, colon))] = value.substr(0, value.find_last_not_of(" \t\r\n") + 1);
  }

  void take_body(std::string_view piece) {
    curl_easy_getinfo(curl, CURLINFO_RESPONSE_CODE, &reply.status);
    if (reply.succeeded() && !piece.empty()) request.receive(reply, piece);
  }

  template <void (Transfer::*kTake)(std::string_view)>
  static size_t callback(char* bytes, size_t /*one*/, size_t count, void* context) {
    auto* transfer = static_cast<Transfer*>(context);
    try {
      (transfer->*kTake)({bytes, count});
      return count;
    } catch (...) {
      transfer->failure = std::current_exception();
      return 0;
    }
  }

  // Called at least once a second, even while nothing arrives.
  static int go_on(void* context, curl_off_t /*total*/, curl_off_t /*got*/, curl_off_t /*due*/, curl_off_t /*sent*/) {
    try {
      allow_interruption();
      return 0;
    } catch (...) {
      static_cast<Transfer*>(context)->failure = std::current_exception();
      return 1;
    }
  }
};

[[noreturn]] void fail_transfer(CURLcode code, const std::string& host, const char* detail) {
  const std::string cause = printable(*detail == '\0' ? curl_easy_strerror(code) : detail, 200);
  if (code == CURLE_PEER_FAILED_VERIFICATION || code == CURLE_SSL_CACERT_BADFILE) {
    throw Unreachable(fmt::format(
        "cannot verify {} ({}); behind a proxy or mirror, set SSL_CERT_FILE to its certificate", host, cause));
  }
  throw Unreachable(
      fmt::format("cannot reach {} ({}); check the network, and HTTPS_PROXY if you use one", host, cause));
}

}  // namespace

std::string HttpReply::header(const std::string& name) const {
  const auto found = headers.find(name);
  return found == headers.end() ? "" : found->second;
}

HttpClient::HttpClient(const HubSettings& settings)
    : curl_(new_handle(), curl_easy_cleanup),
      token_(settings.token()),
      endpoint_origin_(origin_of(settings.endpoint).text()) {
  CURL* curl = curl_.get();
  curl_easy_setopt(curl, CURLOPT_USERAGENT, "caravan");
  curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
  curl_easy_setopt(curl, CURLOPT_BUFFERSIZE, 512L * 1024);
  curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT, long{settings.reply_timeout_s});
  curl_easy_setopt(curl, CURLOPT_LOW_SPEED_LIMIT, 1L);
  curl_easy_setopt(curl, CURLOPT_HEADERFUNCTION, Transfer::callback<&Transfer::take_header>);
  curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, Transfer::callback<&Transfer::take_body>);
  curl_easy_setopt(curl, CURLOPT_XFERINFOFUNCTION, Transfer::go_on);
  const char* certificates = settings.certificates.empty() ? relocated_certificates() : settings.certificates.c_str();
  if (certificates != nullptr) curl_easy_setopt(curl, CURLOPT_CAINFO, certificates);
}

HttpReply HttpClient::get(const HttpGet& request) {
  std::string url = request.url;
  for (int redirects = 0;; ++redirects) {
    HttpReply reply = get_once(url, request);
    const char* next = nullptr;
    curl_easy_getinfo(curl_.get(), CURLINFO_REDIRECT_URL, &next);
    if (reply.status / 100 != 3 || next == nullptr) return reply;
    if (redirects == kMaxRedirects) {
      fail("{} redirects more than {} times; check HF_ENDPOINT and any proxy", reply.host, kMaxRedirects);
    }
    url = next;
  }
}

HttpReply HttpClient::get_once(const std::string& url, const HttpGet& request) {
  const Origin origin = origin_of(url);
  if (origin.scheme != "https" && endpoint_origin_.starts_with("https")) {
    fail("the hub points to {} without encryption, which Caravan does not follow", origin.host);
  }
  CURL* curl = curl_.get();
  Transfer transfer{curl, request, {.host = origin.host, .from_endpoint = origin.text() == endpoint_origin_}};

  const std::unique_ptr<curl_slist, decltype(&curl_slist_free_all)> headers(
      curl_slist_append(nullptr, "Accept-Encoding: identity"), curl_slist_free_all);
  if (has_token() && transfer.reply.from_endpoint) {
    curl_slist_append(headers.get(), ("Authorization: Bearer " + token_).c_str());
  }
  if (request.first_byte > 0 || request.end_byte > 0) {
    const std::string last = request.end_byte > 0 ? std::to_string(request.end_byte - 1) : "";
    curl_slist_append(headers.get(), fmt::format("Range: bytes={}-{}", request.first_byte, last).c_str());
  }
  char detail[CURL_ERROR_SIZE] = "";
  curl_easy_setopt(curl, CURLOPT_URL, url.c_str());
  curl_easy_setopt(curl, CURLOPT_HTTPHEADER, headers.get());
  curl_easy_setopt(curl, CURLOPT_LOW_SPEED_TIME, long{request.timeout_s});
  curl_easy_setopt(curl, CURLOPT_HEADERDATA, &transfer);
  curl_easy_setopt(curl, CURLOPT_WRITEDATA, &transfer);
  curl_easy_setopt(curl, CURLOPT_ERRORBUFFER, detail);
  curl_easy_setopt(curl, CURLOPT_XFERINFODATA, &transfer);
  curl_easy_setopt(curl, CURLOPT_NOPROGRESS, 0L);
  const CURLcode code = curl_easy_perform(curl);
  curl_easy_setopt(curl, CURLOPT_NOPROGRESS, 1L);  // closing a connection may call it too
  curl_easy_setopt(curl, CURLOPT_ERRORBUFFER, nullptr);

  if (transfer.failure) std::rethrow_exception(transfer.failure);
  if (code != CURLE_OK) fail_transfer(code, origin.host, detail);
  curl_easy_getinfo(curl, CURLINFO_RESPONSE_CODE, &transfer.reply.status);
  return std::move(transfer.reply);
}

std::string escape_url_path(std::string_view path) {
  std::string escaped;
  for (const unsigned char byte : path) {
    const bool is_plain =
        byte < 0x80 && (std::isalnum(byte) != 0 || std::string_view("/-._~").find(byte) != std::string_view::npos);
    escaped += is_plain ? std::string(1, static_cast<char>(byte)) : fmt::format("%{:02X}", byte);
  }
  return escaped;
}

std::string unescape_url_path(std::string_view path) {
  const std::string escaped(path);
  const std::unique_ptr<char, decltype(&curl_free)> plain(curl_easy_unescape(nullptr, escaped.c_str(), 0, nullptr),
                                                          curl_free);
  return plain ? plain.get() : escaped;
}

}  // namespace caravan
