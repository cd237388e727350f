find_package(CURL 7.70 REQUIRED)
find_package(OpenSSL REQUIRED COMPONENTS Crypto)
caravan_library(hub USES base)
target_link_libraries(caravan_hub PRIVATE CURL::libcurl OpenSSL::Crypto)
