pkg_check_modules(HWLOC REQUIRED IMPORTED_TARGET hwloc>=2.1)
pkg_check_modules(UTF8PROC REQUIRED IMPORTED_TARGET libutf8proc)
caravan_library(base LINKS fmt::fmt nlohmann_json::nlohmann_json Threads::Threads)
target_link_libraries(caravan_base PRIVATE PkgConfig::HWLOC PkgConfig::UTF8PROC ${CMAKE_DL_LIBS})
