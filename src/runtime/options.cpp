#include "runtime/options.h"

#include <sstream>

#include "cluster/discovery.h"

namespace caravan {

std::vector<Address> parse_workers(std::string_view list) {
  std::vector<Address> addresses;
  std::istringstream text((std::string(list)));
  for (std::string item; std::getline(text >> std::ws, item, ',');)
    addresses.push_back(Address::parse(item, kClusterPort));
  return addresses;
}

}  // namespace caravan
