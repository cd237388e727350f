find_package(CLI11 2.1 REQUIRED)
pkg_check_modules(LIBEDIT REQUIRED IMPORTED_TARGET libedit)

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
# Objects, so that a benchmark can link the same commands.
add_library(caravan_cli OBJECT ${sources})
target_link_libraries(caravan_cli PUBLIC caravan_server caravan_chat caravan_runtime caravan_base CLI11::CLI11 PkgConfig::LIBEDIT)
# The commands leave their work to the libraries, so optimising further would only slow the build.
target_compile_options(caravan_cli PRIVATE -O1)
caravan_build_quickly(caravan_cli libraries)
add_executable(caravan)
set_target_properties(caravan PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
target_link_libraries(caravan PRIVATE caravan_cli)
if(TARGET caravan-mpi)
  add_dependencies(caravan caravan-mpi)
endif()
# The parser runs once, and compiles several times faster unoptimised.
set_source_files_properties(main.cpp PROPERTIES
  COMPILE_OPTIONS -O0
  COMPILE_DEFINITIONS CARAVAN_VERSION="${PROJECT_VERSION}")
