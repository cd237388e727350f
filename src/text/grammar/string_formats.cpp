#include "text/grammar/string_formats.h"

#include <fmt/core.h>

#include <algorithm>
#include <map>

namespace caravan::grammar {
namespace {

// These say how to show or store a value, not which values there are.
constexpr std::string_view kHints[] = {"password", "binary", "path",   "file-path", "directory-path", "int32",
                                       "int64",    "uint",   "uint32", "uint64",    "float",          "double"};

std::string uuid(std::string_view version, std::string_view variant) {
  return fmt::format("{0}{{8}}-{0}{{4}}-{1}{0}{{3}}-{2}{0}{{3}}-{0}{{12}}", "[0-9a-fA-F]", version, variant);
}

std::string ipv6() {
  const std::string group = "[0-9a-fA-F]{1,4}";
  const auto up_to = [&](int count) {
    return count == 0 ? "" : fmt::format("({0}(:{0}){{0,{1}}})?", group, count - 1);
  };
  std::string pattern = fmt::format("{0}(:{0}){{7}}", group);
  for (int before = 0; before < 8; ++before) pattern += "|" + up_to(before) + "::" + up_to(7 - before);
  return pattern;
}

std::map<std::string_view, StringFormat> known_formats(bool prefers_web) {
  const std::string fourth = "(0[48]|[2468][048]|[13579][26])";
  const std::string day = R"((0[1-9]|1[0-2])-(0[1-9]|1\d|2[0-8])|(0[13-9]|1[0-2])-(29|30)|(0[13578]|1[02])-31)";
  const std::string date = fmt::format(R"((?!0000)(\d{{4}}-({0})|(\d\d{1}|{1}00)-02-29))", day, fourth);
  const std::string clock = R"(([01]\d|2[0-3]):[0-5]\d)";
  const std::string time = fmt::format(R"({0}:[0-5]\d(\.\d{{1,6}})?(Z|[+-]{0}))", clock);
  const std::string count = R"(\d{1,5})";
  const std::string hours = fmt::format("T({0}H({0}M({0}S)?)?|{0}M({0}S)?|{0}S)", count);
  const std::string days = fmt::format("({0}Y({0}M({0}D)?)?|{0}M({0}D)?|{0}D)", count);
  const std::string octet = R"((25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d))";
  const std::string ipv4 = fmt::format(R"({0}(\.{0}){{3}})", octet);
  const std::string label = "[A-Za-z0-9]+(-[A-Za-z0-9]+)*";
  const std::string host = fmt::format(R"(({}\.)*[A-Za-z][A-Za-z0-9]*(-[A-Za-z0-9]+)*)", label);
  const std::string letter = R"(([\w.~!$&'()*+,;=:@-]|%[0-9a-fA-F]{2}))";
  // A path, a query and a fragment, in few states: a limit on the length multiplies them.
  const std::string rest = fmt::format("([/?]({0}|[/?])*)?(#({0}|[/?])*)?", letter);
  const std::string site = fmt::format(R"(({}|{})(:[1-5]?\d{{1,4}})?)", host, ipv4);
  const std::string uri =
      (prefers_web ? "https?://" + site : fmt::format("[a-z][a-z0-9+.-]*:(//({})?|{}+)", site, letter)) + rest;
  const std::string base64 = fmt::format("({0}{{4}})*({0}[AQgw]==|{0}{{2}}[AEIMQUYcgkosw048]=)?", "[A-Za-z0-9+/]");
  return {{"date", {date}},
          {"time", {time}},
          {"date-time", {date + "T" + time}},
          {"duration", {fmt::format("P({0}({1})?|{1}|{2}W)", days, hours, count)}},
          {"uuid", {uuid("[0-9a-fA-F]", "[0-9a-fA-F]")}},
          {"uuid4", {uuid("4", "[89abAB]")}},
          {"email", {fmt::format(R"([\w+-]+(\.[\w+-]+)*@({}\.)+[A-Za-z]{{2,}})", label), 64}},
          {"hostname", {host, 63}},
          {"ipv4", {ipv4}},
          {"ipv6", {ipv6()}},
          {"ipvanyaddress", {ipv4 + "|" + ipv6()}},
          {"uri", {uri}},
          {"uri-reference", {uri + "|(?!//)" + rest}},
          {"base64", {base64}},
          {"byte", {base64}}};
}

}  // namespace

std::optional<StringFormat> string_format(std::string_view name, bool prefers_web) {
  if (std::ranges::find(kHints, name) != std::end(kHints)) return StringFormat();
  static const auto for_web = known_formats(true), for_any = known_formats(false);
  const auto& formats = prefers_web ? for_web : for_any;
  const auto found = formats.find(name);
  if (found == formats.end()) return std::nullopt;
  return StringFormat{"^(" + found->second.pattern + ")$", found->second.longest};
}

}  // namespace caravan::grammar
