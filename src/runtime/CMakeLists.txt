caravan_library(runtime USES chat engine cluster text cpu vulkan hub)
# An object of its own, which caravan-emulated replaces.
set_source_files_properties(devices.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
