# Parsing the standard library is a quarter of the build, so GCC does it once. A compiler cache cannot keep what uses
# the result, and so builds without it. Lint does too.
set(CMAKE_PCH_WARN_INVALID OFF)
set(caravan_common_headers <algorithm> <chrono> <cmath> <filesystem> <functional> <map> <memory> <mutex> <optional> <set>
                           <span> <string> <variant> <vector> <fmt/core.h>)

if(CMAKE_CXX_COMPILER_ID STREQUAL GNU AND NOT CMAKE_CXX_COMPILER_LAUNCHER)
  set(nothing ${PROJECT_BINARY_DIR}/nothing.cpp)
  file(CONFIGURE OUTPUT ${nothing} CONTENT "")
  add_library(precompiled_for_libraries OBJECT ${nothing})
  target_link_libraries(precompiled_for_libraries PRIVATE fmt::fmt Threads::Threads)
  target_precompile_headers(precompiled_for_libraries PRIVATE ${caravan_common_headers})
  if(CARAVAN_TESTS)
    add_executable(precompiled_for_tests ${nothing})
    target_compile_options(precompiled_for_tests PRIVATE -O0)
    target_link_libraries(precompiled_for_tests PRIVATE fmt::fmt GTest::gmock GTest::gtest_main rapidcheck)
    target_precompile_headers(precompiled_for_tests PRIVATE ${caravan_common_headers} <random> <gmock/gmock.h> <rapidcheck.h>)
  endif()
endif()
