#include "cli/json_result.h"

#include <nlohmann/json.hpp>

#include "cli/output.h"

namespace caravan {

JsonResult::JsonResult() : object_(std::make_unique<Json>(Json::object())) {}

JsonResult::JsonResult(JsonResult&& other) noexcept = default;

JsonResult::~JsonResult() = default;

void JsonResult::text(const char* key, std::string_view value) { (*object_)[key] = value; }

void JsonResult::count(const char* key, uint64_t value) { (*object_)[key] = value; }

void JsonResult::real(const char* key, double value) { (*object_)[key] = value; }

void JsonResult::flag(const char* key, bool value) { (*object_)[key] = value; }

void JsonResult::texts(const char* key, std::span<const std::string> value) { (*object_)[key] = value; }

void JsonResult::cluster(const std::optional<ClusterUse>& use) {
  if (!use) return;
  text("split", use->split);
  count("nodes", use->nodes);
}

void JsonResult::object(const char* key, const JsonResult& value) { (*object_)[key] = *value.object_; }

void JsonResult::start_list(const char* key) { (*object_)[key] = Json::array(); }

void JsonResult::ids(const char* key, std::span<const Token> value) {
  (*object_)[key] = Json::array_t(value.begin(), value.end());
}

void JsonResult::append(const char* key, const JsonResult& item) { (*object_)[key].push_back(*item.object_); }

void JsonResult::print() const { write_output(dump_json(*object_) + "\n"); }

}  // namespace caravan
