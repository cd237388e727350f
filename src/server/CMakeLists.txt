find_package(Boost 1.81 REQUIRED CONFIG)
find_package(OpenSSL REQUIRED COMPONENTS Crypto)
caravan_library(server USES runtime dialects)
target_link_libraries(caravan_server PRIVATE Boost::headers OpenSSL::Crypto)
target_compile_definitions(caravan_server PRIVATE CARAVAN_VERSION="${PROJECT_VERSION}")

file(GLOB web_files CONFIGURE_DEPENDS LIST_DIRECTORIES false ${PROJECT_SOURCE_DIR}/web/[!.]*)
set(embed ${PROJECT_SOURCE_DIR}/cmake/EmbedWeb.cmake)
add_custom_command(OUTPUT web_files.cpp
  COMMAND ${CMAKE_COMMAND} "-DFILES=${web_files}" -DOUTPUT=web_files.cpp -P ${embed}
  DEPENDS ${web_files} ${embed} COMMENT "Embedding web/" VERBATIM)
target_sources(caravan_server PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/web_files.cpp)
# Neither is on a path where time counts, and each compiles several times faster unoptimised.
set_source_files_properties(reports.cpp request_parser.cpp PROPERTIES COMPILE_OPTIONS -O0)
# An edit to the page then compiles nothing else, and the build for ThreadSanitizer can take this object as it is.
set_source_files_properties(${CMAKE_CURRENT_BINARY_DIR}/web_files.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
