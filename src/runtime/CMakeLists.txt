caravan_library(runtime USES engine text cpu hub)
