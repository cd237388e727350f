caravan_library(grammar USES text)
