#include "server/server.h"

#include <algorithm>
#include <utility>

#include "base/encoding.h"
#include "base/log.h"
#include "base/thread.h"
#include "server/api.h"
#include "server/guard.h"
#include "server/http_server.h"
#include "server/reports.h"
#include "server/request_parser.h"
#include "server/web_files.h"

namespace caravan {
namespace {

constexpr std::string_view kPlainText = "text/plain; charset=utf-8";
constexpr std::string_view kJson = "application/json";
constexpr std::string_view kWebFolder = "/web/";

std::string_view content_type_of(std::string_view name) {
  constexpr std::pair<std::string_view, std::string_view> kTypes[] = {
      {".html", "text/html; charset=utf-8"},
      {".css", "text/css; charset=utf-8"},
      {".js", "text/javascript; charset=utf-8"},
      {".svg", "image/svg+xml"},
      {".png", "image/png"},
  };
  for (const auto& [ending, type] : kTypes) {
    if (name.ends_with(ending)) return type;
  }
  return "application/octet-stream";
}

bool is_public(const std::string& path) {
  return path == "/" || path == "/health" || path == "/favicon.ico" || path.starts_with(kWebFolder);
}

// Tells the browser that a page from an accepted origin may read the answer, or may send what it asks about.
void grant_to_origin(const HttpRequest& request, HttpResponse& response) {
  const auto origin = request.header("origin");
  if (!origin) return;
  response.add_header("Access-Control-Allow-Origin", *origin);
  response.add_header("Access-Control-Expose-Headers", "*");
  if (request.method != "OPTIONS") return;
  response.add_header("Access-Control-Allow-Methods", "GET, HEAD, POST, DELETE");
  if (const auto wanted = request.header("access-control-request-headers")) {
    response.add_header("Access-Control-Allow-Headers", *wanted);
  }
  if (request.header("access-control-request-private-network")) {
    response.add_header("Access-Control-Allow-Private-Network", "true");
  }
  response.add_header("Access-Control-Max-Age", "600");
  response.send(204, "", "");
}

void send_web_file(const HttpRequest& request, HttpResponse& response, std::string_view name) {
  const auto files = web_files();
  const auto file = std::ranges::find(files, name, &WebFile::name);
  if (file == files.end()) return send_error(request, response, 404, "the page has no such file");
  response.add_header("Content-Security-Policy",
                      "default-src 'self'; img-src 'self' data:; base-uri 'none'; frame-ancestors 'none'");
  response.add_header("Referrer-Policy", "no-referrer");
  response.send(200, content_type_of(name), file->bytes);
}

// The guards, and the routes that belong to no dialect.
class Site final : public HttpHandler {
 public:
  Site(Host& host, const Guard& guard, const HttpServer& server) : host_(host), guard_(guard), server_(server) {}

  void screen(const HttpRequest& head, HttpResponse& response) override {
    response.add_header("Vary", "Origin, Accept");
    guard_.check_host(head);
    guard_.check_origin(head);
    grant_to_origin(head, response);
    const bool was_preflight = head.method == "OPTIONS" && head.header("origin");  // which never has a key
    if (!was_preflight && !is_public(head.path)) guard_.check_key(head);
  }

  void answer(const HttpRequest& request, HttpResponse& response) override {
    const std::string& path = request.path;
    if (!is_public(path) && !is_poll(request)) return answer_api(host_, request, response);
    if (request.method != "GET") {
      response.add_header("Allow", "GET, HEAD");
      return send_error(request, response, 405, fmt::format("{} takes only GET", printable(path)));
    }
    if (path == "/health") return response.send(200, kJson, R"({"status":"ok"})");
    if (path == "/status") return response.send(200, kJson, status_report(host_));
    if (path == "/metrics") {
      return response.send(200, "text/plain; version=0.0.4; charset=utf-8", metrics_report(host_.status(), server_));
    }
    if (path == "/favicon.ico") return response.send(204, "", "");
    if (path != "/") return send_web_file(request, response, std::string_view(path).substr(kWebFolder.size()));
    if (request.header("accept").value_or("").find("text/html") != std::string_view::npos) {
      return send_web_file(request, response, "index.html");
    }
    response.send(200, kPlainText, "Ollama is running");  // what that program's clients look for
  }

  void refuse(const HttpRequest& request, HttpResponse& response, int status, std::string_view message) override {
    if (status == 401) response.add_header("WWW-Authenticate", "Bearer");
    send_error(request, response, status, message);
  }

  bool is_poll(const HttpRequest& request) const override {
    return request.path == "/health" || request.path == "/status" || request.path == "/metrics";
  }

 private:
  Host& host_;
  const Guard& guard_;
  const HttpServer& server_;
};

std::string without_brackets(const std::string& host) {
  const std::string bare = host.starts_with('[') && host.ends_with(']') ? host.substr(1, host.size() - 2) : host;
  const bool has_port = std::ranges::count(bare, ':') == 1 || bare.find("]:") != std::string::npos;
  if (bare.empty() || has_port || bare.find('/') != std::string::npos) {
    fail("--host takes an address such as 127.0.0.1 or ::1, and not '{}'; the port goes in --port", printable(host));
  }
  return bare;
}

}  // namespace

void run_server(const ServerOptions& options, HostOptions host_options) {
  const std::string name = without_brackets(options.host);
  const std::vector<std::string> addresses = numeric_hosts(name);
  const bool is_local =
      std::ranges::all_of(addresses, [](const std::string& host) { return Address{host}.is_loopback(); });
  const Guard guard(options, is_local);
  TcpListener listener(addresses, options.port);

  prepare_for_many_threads();
  const HttpLimits limits;
  host_options.reserved_bytes = limits.reserved_bytes;
  Host host(std::move(host_options));
  HttpServer server(limits);
  Site site(host, guard, server);

  Latch stop;
  const TerminationCatcher catcher(stop);
  if (!is_local && !guard.has_key())
    log_info("warning: with no key, anyone who can reach this machine can use the server");
  log_info("listening on http://{}", Address{name, listener.port()}.text());
  server.run(std::move(listener), site, stop);
}

}  // namespace caravan
