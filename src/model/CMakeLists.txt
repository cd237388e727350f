caravan_library(model USES compute formats TESTS_USE cpu engine)
