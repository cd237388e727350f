#include "cpu/isa.h"

#include <gtest/gtest.h>

#include <cstdlib>
#include <string>

namespace caravan::testing {
namespace {

TEST(Isa, AKnownProcessorGetsItsInstructionSetsFastestFirst) {
  const char* expected = std::getenv("CARAVAN_TEST_ISAS");
  if (expected == nullptr) GTEST_SKIP() << "Only emulated processors are known.";
  std::string names;
  for (const cpu::Isa& isa : cpu::usable_isas()) names.append(names.empty() ? "" : ",").append(isa.name);
  EXPECT_EQ(names, expected);
  EXPECT_EQ(cpu::choose_isa().name, names.substr(0, names.find(',')));
}

}  // namespace
}  // namespace caravan::testing
