#include "hub/settings.h"

#include <algorithm>

#include "base/encoding.h"
#include "base/environment.h"
#include "base/error.h"

namespace caravan {
namespace {

int timeout_seconds(const char* name, int fallback) {
  const std::string value = variable({name});
  if (value.empty()) return fallback;
  const double seconds = parse_double(value).value_or(0);
  if (!(seconds > 0)) fail("{} is '{}'; set it to a number of seconds", name, printable(value));
  // libcurl counts milliseconds in an int, and people set these to decades.
  return static_cast<int>(std::clamp(seconds, 1.0, 24.0 * 3600));
}

bool is_switched_on(const char* name) {
  const std::string value = to_lower(variable({name}));
  return value == "1" || value == "on" || value == "yes" || value == "true";
}

}  // namespace

std::string hub_endpoint() {
  std::string endpoint = variable({"HF_ENDPOINT"});
  while (endpoint.ends_with('/')) endpoint.pop_back();
  return endpoint.empty() ? "https://huggingface.co" : endpoint;
}

HubSettings HubSettings::from_environment() {
  const Path user_cache = path_or(variable({"XDG_CACHE_HOME"}), user_folder() / ".cache");
  const Path home = path_or(variable({"HF_HOME"}), user_cache / "huggingface");
  return {
      .endpoint = hub_endpoint(),
      .cache = path_or(variable({"HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE"}), home / "hub"),
      .token_file = path_or(variable({"HF_TOKEN_PATH"}), home / "token"),
      .certificates = variable({"SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"}),
      .offline = is_switched_on("HF_HUB_OFFLINE"),
      .reply_timeout_s = timeout_seconds("HF_HUB_ETAG_TIMEOUT", 15),
      .stall_timeout_s = timeout_seconds("HF_HUB_DOWNLOAD_TIMEOUT", 30),
  };
}

std::string HubSettings::token() const {
  std::string value = variable({"HF_TOKEN", "HUGGING_FACE_HUB_TOKEN"});
  if (value.empty() && is_present(token_file)) value = read_text_file(token_file, 1 << 16);
  // A line break would also end the header that carries it.
  std::erase_if(value, [](unsigned char byte) { return byte <= ' '; });
  return value;
}

}  // namespace caravan
