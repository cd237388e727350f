cmake_minimum_required(VERSION 3.20)
project(Caravan VERSION 0.1.0 LANGUAGES CXX)

option(CARAVAN_TESTS "Build the tests" OFF)
option(CARAVAN_WERROR "Treat warnings as errors" OFF)

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
endif()
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
# Assertions guard invariants outside the kernels and stay on.
set(CMAKE_CXX_FLAGS_RELEASE "-O2")
# The compiler must not choose where to fuse a multiply with an add: results would depend on the batch size.
add_compile_options(-ffp-contract=off -Wall -Wextra -Wshadow -Wno-missing-field-initializers)
if(CARAVAN_WERROR)
  add_compile_options(-Werror)
endif()

find_package(Threads REQUIRED)
find_package(PkgConfig REQUIRED)
find_package(fmt REQUIRED)
find_package(nlohmann_json 3.11 REQUIRED)

include(cmake/Targets.cmake)
if(CARAVAN_TESTS)
  enable_testing()
  find_package(GTest REQUIRED)
  find_package(rapidcheck REQUIRED)
endif()

foreach(folder base quant formats text/jinja text compute cpu model engine chat hub runtime cli)
  add_subdirectory(src/${folder})
endforeach()
add_subdirectory(bench)
