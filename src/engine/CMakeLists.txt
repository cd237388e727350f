caravan_library(engine USES model TESTS_USE cpu)
