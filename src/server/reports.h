#pragma once

#include <string>

#include "runtime/host.h"
#include "server/http_server.h"

namespace caravan {

// The JSON of GET /status.
std::string status_report(const Host& host);
// Prometheus's text format, for GET /metrics.
std::string metrics_report(const HostStatus& status, const HttpServer& server);

}  // namespace caravan
