caravan_library(runtime USES engine cluster text cpu hub)
