#include "server/guard.h"

#include <openssl/crypto.h>

#include <algorithm>

#include "base/encoding.h"
#include "base/environment.h"
#include "base/network.h"
#include "chat/text_streams.h"
#include "server/request_parser.h"

namespace caravan {
namespace {

// Of programs on the user's machine that are built on a browser. No web page can have one.
constexpr std::string_view kAppSchemes[] = {"app", "file", "tauri", "vscode-file", "vscode-webview"};

// The host of "name", "name:port" or "[IPv6]:port", in lower case and without a last dot. Empty if it is none of them.
std::string host_of(std::string_view authority) {
  try {
    std::string host = to_lower(Address::parse(authority, 80).host);
    if (host.ends_with('.')) host.pop_back();
    return host;
  } catch (const Error&) {
    return "";
  }
}

// Browsers never ask a name server about "localhost" or the names under it.
bool is_loopback(const std::string& host) {
  return host == "localhost" || host.ends_with(".localhost") || (is_numeric_host(host) && Address{host}.is_loopback());
}

bool is_listed(const std::vector<std::string>& list, const std::string& name) {
  return std::ranges::any_of(list, [&](const std::string& entry) { return entry == name || entry == "*"; });
}

struct Origin {
  std::string scheme;  // empty if the text is no origin
  std::string authority;

  explicit Origin(std::string_view text) {
    const size_t mark = text.find("://");
    if (mark == std::string_view::npos) return;
    scheme = to_lower(text.substr(0, mark));
    authority = to_lower(text.substr(mark + 3));
    if (authority.ends_with('/')) authority.pop_back();
    if ((scheme == "http" && authority.ends_with(":80")) || (scheme == "https" && authority.ends_with(":443"))) {
      authority.erase(authority.rfind(':'));
    }
  }

  std::string text() const { return scheme + "://" + authority; }
};

std::string chosen_key(const ServerOptions& options) {
  const std::string given =
      options.api_key.empty() && !options.allows_no_key ? variable({"CARAVAN_API_KEY"}) : options.api_key;
  const std::string_view key = trimmed(given);
  if (key.empty() != given.empty() || std::ranges::any_of(key, [](unsigned char c) { return c < ' ' || c > '~'; })) {
    fail("clients could not send this API key; use ASCII letters, digits and punctuation");
  }
  return std::string(key);
}

}  // namespace

Guard::Guard(const ServerOptions& options, bool is_local) : is_local_(is_local), key_(chosen_key(options)) {
  if (!is_local && !has_key() && !options.allows_no_key) {
    fail(
        "other machines can reach {}, so it needs a key: give --api-key KEY or set CARAVAN_API_KEY, or let anyone in "
        "with --no-api-key",
        printable(options.host));
  }
  // Clients are often given the address that a server listens on, even where that means every address.
  hosts_ = {host_of(options.host), "0.0.0.0", "::"};
  if (!is_local) {
    const std::string machine = to_lower(host_name());
    const std::string first_label = machine.substr(0, machine.find('.'));
    hosts_.insert(hosts_.end(), {machine, first_label, first_label + ".local"});
  }
  for (const std::string& name : options.allowed_hosts) {
    const std::string host = host_of(name);
    if (host.empty() || (host != "*" && host.find_first_of("*,") != std::string::npos)) {
      fail("--allow-host takes one name such as caravan.example.com, or *, and not '{}'", printable(name));
    }
    hosts_.push_back(host);
  }
  for (const std::string& text : options.allowed_origins) {
    const Origin origin(text);
    const bool is_word = text == "*" || text == "null";
    if (!is_word && (origin.scheme.empty() || origin.authority.find_first_of("/*, ") != std::string::npos)) {
      fail("--allow-origin takes one origin such as https://app.example.com, or *, and not '{}'", printable(text));
    }
    origins_.push_back(is_word ? text : origin.text());
  }
}

void Guard::check_host(const HttpRequest& request) const {
  const auto header = request.header("host");
  // A page that has borrowed the address still lacks the key. No browser leaves the header out.
  if (has_key() || !header) return;
  const std::string host = host_of(*header);
  if (host.empty()) throw Refusal(400, fmt::format("the Host header '{}' names no host", printable(*header)));
  if (is_loopback(host) || is_listed(hosts_, host) || (!is_local_ && is_numeric_host(host))) return;
  throw Refusal(403, fmt::format("this server does not answer to the name {0}; to allow it, start the server with "
                                 "--allow-host {0}, or with --api-key",
                                 printable(host)));
}

void Guard::check_origin(const HttpRequest& request) const {
  const auto header = request.header("origin");
  if (!header) return;
  const Origin origin(*header);
  if (is_listed(origins_, origin.scheme.empty() ? std::string(*header) : origin.text())) return;
  if (std::ranges::count(kAppSchemes, origin.scheme) != 0) return;
  if (origin.scheme == "http" || origin.scheme == "https") {
    const Origin own(origin.scheme + "://" + std::string(request.header("host").value_or("")));
    if (is_loopback(host_of(origin.authority)) || (!own.authority.empty() && origin.authority == own.authority)) return;
  }
  throw Refusal(403, fmt::format("pages from {0} may not use this server; to allow them, start it with "
                                 "--allow-origin {0}",
                                 printable(*header)));
}

bool Guard::is_key(std::string_view given) const {
  return given.size() == key_.size() && CRYPTO_memcmp(given.data(), key_.data(), key_.size()) == 0;
}

void Guard::check_key(const HttpRequest& request) const {
  if (!has_key()) return;
  constexpr std::string_view kBearer = "bearer ";
  const std::string_view authorization = request.header("authorization").value_or("");
  const bool is_bearer = to_lower(authorization.substr(0, kBearer.size())) == kBearer;
  const auto plain = request.header("x-api-key");
  if ((is_bearer && is_key(trimmed(authorization.substr(kBearer.size())))) || (plain && is_key(*plain))) return;
  throw Refusal(401, fmt::format("{}; send the server's key as 'Authorization: Bearer KEY' or 'x-api-key: KEY'",
                                 is_bearer || plain ? "the API key is wrong" : "this server needs an API key"));
}

}  // namespace caravan
