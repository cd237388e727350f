#include "server/request_parser.h"

#include <boost/beast/http/basic_parser.hpp>
#include <boost/beast/http/error.hpp>

#include <algorithm>
#include <cctype>
#include <charconv>

#include "base/encoding.h"
#include "base/size.h"

namespace caravan {
namespace {

namespace http = boost::beast::http;
using boost::beast::error_code;
using Text = boost::beast::string_view;

// A "%" that starts no escape stands for itself.
std::string percent_decoded(std::string_view text) {
  std::string result;
  while (!text.empty()) {
    unsigned char byte = 0;
    const bool is_escape = text.size() >= 3 && text[0] == '%' &&
                           std::from_chars(text.data() + 1, text.data() + 3, byte, 16).ptr == text.data() + 3;
    result += is_escape ? static_cast<char>(byte) : text[0];
    text.remove_prefix(is_escape ? 3 : 1);
  }
  return result;
}

[[noreturn]] void refuse_as_malformed(std::string_view cause) {
  throw Refusal(400, fmt::format("this is not a valid HTTP/1.1 request: {}", cause));
}

}  // namespace

class RequestParser::Parser final : public http::basic_parser<true> {
 public:
  Parser(HttpRequest& filled, const HttpLimits& given) : request(filled), limits(given) {
    header_limit(limits.head_bytes);
    body_limit(limits.body_bytes);
  }

  size_t feed(std::string_view bytes) {
    error_code error;
    const size_t used = put(boost::asio::const_buffer(bytes.data(), bytes.size()), error);
    if (error == http::error::body_limit) {
      throw Refusal(413, fmt::format("the request's body is over the limit of {}; send less at a time",
                                     format_size(limits.body_bytes)));
    }
    if (error && error != http::error::need_more) refuse_as_malformed(error.message());
    return used;
  }

  [[noreturn]] void refuse_long_head() const {
    throw Refusal(431, fmt::format("the request's headers are over the limit of {} lines or {}; send fewer",
                                   limits.header_count, format_size(limits.head_bytes)));
  }

  void check_head() const {
    const auto count = [&](std::string_view name) {
      return std::ranges::count_if(request.headers, [&](const auto& header) { return header.first == name; });
    };
    if (!request.path.starts_with('/')) refuse_as_malformed("its target must be a path, since this is no proxy");
    if (count("host") > 1 || (count("host") == 0 && !is_http_1_0)) refuse_as_malformed("it needs one Host header");
    const auto coding = request.header("transfer-encoding");
    if (coding && (count("transfer-encoding") > 1 || to_lower(*coding) != "chunked")) {
      refuse_as_malformed("the only Transfer-Encoding that is understood is chunked");
    }
    if (to_lower(request.header("content-encoding").value_or("identity")) != "identity") {
      throw Refusal(415, "a compressed body is not understood; send it without Content-Encoding");
    }
    if (to_lower(request.header("expect").value_or("100-continue")) != "100-continue") {
      throw Refusal(417, "the only Expect that is understood is 100-continue");
    }
  }

  HttpRequest& request;
  const HttpLimits& limits;
  bool is_http_1_0 = false;
  bool has_head = false;

 private:
  void on_request_impl(http::verb /*verb*/, Text method, Text target, int version, error_code& /*error*/) override {
    request.method = method;
    request.path = percent_decoded(target.substr(0, target.find('?')));
    is_http_1_0 = version == 10;
  }

  void on_field_impl(http::field /*field*/, Text name, Text value, error_code& /*error*/) override {
    if (has_head) return;  // a trailer comes after the guards have looked
    if (request.headers.size() == limits.header_count) refuse_long_head();
    request.headers.emplace_back(to_lower(name), value);
  }

  // What is reserved takes no memory until it is written.
  void on_body_init_impl(const boost::optional<uint64_t>& length, error_code& /*error*/) override {
    request.body.reserve(length.value_or(0));
  }

  size_t on_body_impl(Text bytes, error_code& /*error*/) override {
    request.body.append(bytes.data(), bytes.size());
    return bytes.size();
  }

  size_t on_chunk_body_impl(uint64_t /*left*/, Text bytes, error_code& error) override {
    return on_body_impl(bytes, error);
  }

  void on_response_impl(int /*status*/, Text /*reason*/, int /*version*/, error_code& /*error*/) override {}
  void on_header_impl(error_code& /*error*/) override {}
  void on_chunk_header_impl(uint64_t /*size*/, Text /*extensions*/, error_code& /*error*/) override {}
  void on_finish_impl(error_code& /*error*/) override {}
};

RequestParser::RequestParser(HttpRequest& request, const HttpLimits& limits)
    : parser_(std::make_unique<Parser>(request, limits)) {}

RequestParser::~RequestParser() = default;

// Beast is shown the head only when it is whole, since its own limit counts from where it last stopped.
size_t RequestParser::put_head(std::string_view bytes) {
  const size_t start = std::min(bytes.find_first_not_of("\r\n"), bytes.size());
  const std::string_view head = bytes.substr(start, parser_->limits.head_bytes);
  if (!head.empty() && std::isalpha(static_cast<unsigned char>(head[0])) == 0) {
    refuse_as_malformed("it starts with no method; if the address has https://, use http://");
  }
  const size_t end = head.find("\r\n\r\n");
  if (end == std::string_view::npos) {
    if (head.find("\n\n") != std::string_view::npos) refuse_as_malformed("its lines must end in CR LF");
    if (head.size() == parser_->limits.head_bytes) parser_->refuse_long_head();
    return start;
  }
  const size_t used = parser_->feed(head.substr(0, end + 4));
  if (used != end + 4) refuse_as_malformed("its head is cut short");
  parser_->check_head();
  parser_->has_head = true;
  return start + used;
}

size_t RequestParser::put_body(std::string_view bytes) {
  size_t used = 0;
  while (used < bytes.size() && !is_done()) {
    const size_t step = parser_->feed(bytes.substr(used));
    if (step == 0) break;
    used += step;
  }
  if (!is_done() && bytes.size() - used > parser_->limits.head_bytes) parser_->refuse_long_head();
  return used;
}

bool RequestParser::has_head() const { return parser_->has_head; }

bool RequestParser::is_done() const { return parser_->has_head && parser_->is_done(); }

bool RequestParser::is_http_1_0() const { return parser_->is_http_1_0; }

bool RequestParser::keeps_alive() const { return parser_->keep_alive(); }

bool RequestParser::awaits_continue() const { return !is_http_1_0() && parser_->request.header("expect"); }

}  // namespace caravan
