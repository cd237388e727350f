find_package(CURL 7.70 REQUIRED)
find_package(OpenSSL REQUIRED COMPONENTS Crypto)
caravan_library(hub USES base)
target_link_libraries(caravan_hub PRIVATE CURL::libcurl OpenSSL::Crypto)
# It waits for networks and disks, so optimising further would only slow the build.
target_compile_options(caravan_hub PRIVATE -O1)
