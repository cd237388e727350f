find_package(CLI11 2.1 REQUIRED)
pkg_check_modules(LIBEDIT REQUIRED IMPORTED_TARGET libedit)

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_executable(caravan ${sources})
set_target_properties(caravan PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
target_link_libraries(caravan PRIVATE caravan_chat caravan_runtime caravan_base CLI11::CLI11 PkgConfig::LIBEDIT)
# The parser runs once, and compiles several times faster unoptimised.
set_source_files_properties(main.cpp PROPERTIES
  COMPILE_OPTIONS -O0
  COMPILE_DEFINITIONS CARAVAN_VERSION="${PROJECT_VERSION}")
