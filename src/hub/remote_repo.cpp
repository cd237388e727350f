#include "hub/remote_repo.h"

#include <nlohmann/json.hpp>

#include <charconv>
#include <chrono>
#include <optional>
#include <thread>

#include "base/encoding.h"
#include "base/interruption.h"
#include "base/json.h"
#include "base/log.h"
#include "base/size.h"
#include "hub/aliases.h"

namespace caravan {
namespace {

constexpr int kMaxRetries = 3;
constexpr double kFirstPauseSeconds = 0.25;
constexpr uint64_t kLongestWaitSeconds = 300;  // the hub's rate limits have five-minute windows
constexpr size_t kMaxPageBytes = 32 << 20;
constexpr int kMaxPages = 200;
constexpr const char* kResumes = "The next try resumes where this one stopped";

std::optional<uint64_t> number_after(std::string_view text, std::string_view label) {
  const size_t at = text.find(label);
  uint64_t number = 0;
  if (at == std::string_view::npos ||
      std::from_chars(text.data() + at + label.size(), text.data() + text.size(), number).ec != std::errc()) {
    return std::nullopt;
  }
  return number;
}

// RateLimit: "api";r=0;t=55
std::optional<uint64_t> requested_wait(const HttpReply& reply) {
  const auto seconds = number_after(reply.header("ratelimit"), ";t=");
  return seconds ? seconds : number_after(reply.header("retry-after"), "");
}

bool may_pass(const HttpReply& reply) { return reply.status == 408 || reply.status == 429 || reply.status >= 500; }

// Counts the failures in a row, and waits longer after each.
class Retries {
 public:
  // False when it is time to give up.
  bool wait(std::optional<uint64_t> requested_seconds = std::nullopt) {
    if (failures_ == kMaxRetries || requested_seconds > kLongestWaitSeconds) return false;
    double seconds = kFirstPauseSeconds * (1 << 2 * failures_++);
    if (requested_seconds) {
      log_info("The hub is busy; trying again in {} s", *requested_seconds);
      seconds = static_cast<double>(*requested_seconds);
    }
    for (const Stopwatch paused; paused.seconds() < seconds; allow_interruption()) {
      std::this_thread::sleep_for(std::chrono::milliseconds(25));
    }
    return true;
  }
  void reset() { failures_ = 0; }

 private:
  int failures_ = 0;
};

// Link: <URL>; rel="next", <URL>; rel="last"
std::string next_page(const std::string& links) {
  const size_t end = links.find(">; rel=\"next\"");
  if (end == std::string::npos) return {};
  const size_t start = links.rfind('<', end) + 1;
  return links.substr(start, end - start);
}

void add_entries(const Json& entries, Listing& files) {
  for (const Json& entry : entries.get_ref<const Json::array_t&>()) {
    if (entry.at("type") != "file") continue;
    const auto lfs = entry.find("lfs");
    const Json& content = lfs != entry.end() && lfs->is_object() ? *lfs : entry;
    files[entry.at("path").get<std::string>()] = {entry.at("size").get_ref<const Json::number_unsigned_t&>(),
                                                  content.value("oid", "")};
  }
}

// Cards are free-form, so whatever is not a name counts as none.
std::string licence_in(const Json& about) {
  const Json card = about.value("cardData", Json());
  const auto name = [&](const char* key) {
    const Json value = card.is_object() ? card.value(key, Json()) : Json();
    const Json& first = value.is_array() && !value.empty() ? value.front() : value;
    return first.is_string() ? printable(first.get<std::string>()) : "";
  };
  return name("license") == "other" && !name("license_name").empty() ? name("license_name") : name("license");
}

void append_or_keep(OutputFile& out, std::string_view bytes) {
  try {
    out.append(bytes);
  } catch (const Error& error) {
    fail("{}. {}", error.what(), kResumes);
  }
}

}  // namespace

RemoteRepo::RemoteRepo(const HubSettings& settings, std::string name)
    : settings_(settings), name_(std::move(name)), http_(settings) {}

Revision RemoteRepo::latest() {
  const std::string api = fmt::format("{}/api/models/{}", settings_.endpoint, name_);
  const std::string source = "the hub's listing of " + name_;
  try {
    const Json about = parse_json(get_page(api + "/revision/main").body, source);
    Revision revision{.commit = about.at("sha").get<std::string>(), .licence = licence_in(about)};
    if (!is_hash(revision.commit)) fail("{} names the commit '{}'", source, printable(revision.commit));
    std::string url = fmt::format("{}/tree/{}?recursive=true", api, revision.commit);
    for (int pages = 0; !url.empty(); ++pages) {
      if (pages == kMaxPages) fail("{} is longer than the limit of {} pages", source, kMaxPages);
      Page page = get_page(url);
      add_entries(parse_json(page.body, source), revision.files);
      url = page.next.starts_with('/') ? settings_.endpoint + page.next : std::move(page.next);
    }
    return revision;
  } catch (const Json::exception& error) {
    fail("{} has an unknown form ({}); check HF_ENDPOINT", source, error.what());
  }
}

// A failure to connect is not retried here: with no network, the user should hear so at once.
RemoteRepo::Page RemoteRepo::get_page(const std::string& url) {
  for (Retries retries;;) {
    std::string body;
    const auto receive = [&](const HttpReply& /*reply*/, std::string_view piece) {
      body += piece;
      if (body.size() > kMaxPageBytes) fail("the hub's listing of {} is over {}", name_, format_size(kMaxPageBytes));
    };
    const HttpReply reply = http_.get({.url = url, .timeout_s = settings_.reply_timeout_s, .receive = receive});
    if (reply.succeeded() && reply.header("content-type").starts_with("text/html")) {
      throw Unreachable(
          fmt::format("{} sent a web page, not a listing; sign in to this network, or check HF_ENDPOINT", reply.host));
    }
    if (reply.succeeded()) return {std::move(body), next_page(reply.header("link"))};
    if (!may_pass(reply) || !retries.wait(requested_wait(reply))) fail_refused(reply, "");
  }
}

void RemoteRepo::fail_without_hash(const std::string& commit, const std::string& path) {
  const auto receive = [&](const HttpReply& /*reply*/, std::string_view /*piece*/) {
    fail("the hub lists no hash for {} of {}, so it cannot be verified; check HF_ENDPOINT", path, name_);
  };
  fail_refused(http_.get({.url = file_url(commit, path), .timeout_s = settings_.stall_timeout_s, .receive = receive}),
               path);
}

void RemoteRepo::download(const std::string& commit, const std::string& path, uint64_t size, uint64_t wanted,
                          OutputFile& out, Progress& progress) {
  // Ends a transfer from a server that ignores ranges.
  struct Enough : std::exception {};
  uint64_t furthest = out.size();
  for (Retries retries; out.size() < wanted;) {
    bool is_first_piece = true;
    const auto receive = [&](const HttpReply& reply, std::string_view piece) {
      if (std::exchange(is_first_piece, false)) {
        const auto start = reply.status == 206 ? number_after(reply.header("content-range"), "bytes ") : 0;
        if (start != out.size()) out.clear();
        if (start != out.size()) throw Unreachable(fmt::format("{} sent the wrong part of {}", reply.host, path));
      }
      if (piece.size() > size - out.size()) {
        out.clear();
        fail("{} sent more than the {} bytes listed for {}; try again, or check HF_ENDPOINT", reply.host, size, path);
      }
      const std::string_view kept = piece.substr(0, wanted - out.size());
      append_or_keep(out, kept);
      progress.received(kept.size(), out.size());
      if (kept.size() < piece.size()) throw Enough();
    };

    // Every try starts at the hub, because the address that it redirects to expires.
    std::optional<uint64_t> requested_seconds;
    try {
      const HttpReply reply = http_.get(
          {file_url(commit, path), out.size(), settings_.stall_timeout_s, receive, wanted < size ? wanted : 0});
      if (out.size() == wanted) return;
      requested_seconds = requested_wait(reply);
      if (reply.status == 416) out.clear();
      if (!reply.succeeded() && reply.status != 416) fail_refused(reply, path);
      throw Unreachable(fmt::format("{} sent only a part of {}", reply.host, path));
    } catch (const Enough&) {
      return;
    } catch (const Unreachable& error) {
      if (out.size() > furthest) retries.reset();
      furthest = std::max(furthest, out.size());
      progress.end_line();
      log_detail("{}", error.what());
      if (!retries.wait(requested_seconds)) {
        throw Unreachable(fmt::format("{}. {}", error.what(), kResumes));
      }
    }
  }
}

std::string RemoteRepo::file_url(const std::string& commit, const std::string& path) const {
  return fmt::format("{}/{}/resolve/{}/{}", settings_.endpoint, name_, commit, escape_url_path(path));
}

void RemoteRepo::fail_refused(const HttpReply& reply, const std::string& path) const {
  const std::string message = printable(reply.header("x-error-message"), 200);
  const std::string answer =
      fmt::format("{} answered {}{}", reply.host, reply.status, message.empty() ? "" : ": " + message);
  const std::string subject = path.empty() ? name_ : fmt::format("{} of {}", path, name_);
  const std::string get_token = fmt::format("set HF_TOKEN to a token from {}/settings/tokens", settings_.endpoint);

  if (reply.status == 429) {
    const auto seconds = requested_wait(reply);
    throw Unreachable(fmt::format("too many requests ({}); try again in {}{}", answer,
                                  seconds ? fmt::format("{} s", *seconds) : "five minutes",
                                  http_.has_token() ? "" : ", or " + get_token));
  }
  if (may_pass(reply)) throw Unreachable(fmt::format("the hub is out of order ({}); try again later", answer));
  if (!reply.from_endpoint) throw Unreachable(fmt::format("cannot get {} ({})", subject, answer));
  const auto alias = open_alias_for(name_);
  const std::string or_alias = alias ? fmt::format(". Or use {}, a 4-bit chat model that needs no login", *alias) : "";
  if (reply.header("x-error-code") == "GatedRepo") {
    fail("{0} is gated: accept its licence at {1}/{0}, {2}, and try again{3}", name_, settings_.endpoint,
         http_.has_token() ? "with the account that owns your token (HF_TOKEN)" : get_token, or_alias);
  }
  if (reply.status == 401 && http_.has_token()) {
    fail("your token was refused for {} ({}); check the name, and {}{}", subject, answer, get_token, or_alias);
  }
  // A mirror gives no error code. A file that was listed and is then refused is not misspelled.
  if (reply.status == 403 || (reply.status == 401 && (!path.empty() || alias))) {
    fail("access to {} is denied ({}); see {}/{} for its licence, and {}{}", subject, answer, settings_.endpoint, name_,
         get_token, or_alias);
  }
  if (reply.status == 401 || (reply.status == 404 && path.empty())) {
    fail(
        "{} is not a file or folder here, and was not found on the hub ({}); check the spelling, or if it is private, "
        "{}",
        name_, answer, get_token);
  }
  fail("cannot get {} ({}); try again, or check HF_ENDPOINT", subject, answer);
}

}  // namespace caravan
