caravan_library(runtime USES chat engine cluster text cpu vulkan hub)
