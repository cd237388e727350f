# The CPU back end and tests/cpu alone, for a cross compiler that has no ARM builds of our libraries:
# fmt is used as headers, googletest is built from its sources, and base is cut down to what the back end calls.
set(CARAVAN_GTEST_SOURCES /usr/src/googletest/googletest CACHE PATH "The folder that holds src/gtest-all.cc")
find_program(QEMU_AARCH64 qemu-aarch64 REQUIRED)
enable_testing()

add_library(caravan_base STATIC src/base/cpu_features.cpp src/base/pages.cpp src/base/size.cpp)
target_include_directories(caravan_base PUBLIC src)
target_compile_definitions(caravan_base PUBLIC FMT_HEADER_ONLY)
target_link_libraries(caravan_base PUBLIC Threads::Threads)
# Drops the parsing of sizes, which would call more of base.
target_compile_options(caravan_base PRIVATE -O0 -ffunction-sections)
target_link_options(caravan_base INTERFACE LINKER:--gc-sections)

# The folders' own test programs would need rapidcheck.
set(CARAVAN_TESTS OFF)
include(cmake/Targets.cmake)
foreach(folder quant compute cpu)
  add_subdirectory(src/${folder})
endforeach()

add_library(gtest STATIC ${CARAVAN_GTEST_SOURCES}/src/gtest-all.cc ${CARAVAN_GTEST_SOURCES}/src/gtest_main.cc)
target_include_directories(gtest SYSTEM PUBLIC ${CARAVAN_GTEST_SOURCES}/include PRIVATE ${CARAVAN_GTEST_SOURCES})
target_compile_options(gtest PRIVATE -O0 -w)

file(GLOB tests CONFIGURE_DEPENDS tests/cpu/*.cpp)
add_executable(cpu_tests ${tests})
target_include_directories(cpu_tests PRIVATE tests)
target_compile_options(cpu_tests PRIVATE -O0)
target_link_libraries(cpu_tests PRIVATE caravan_cpu gtest)

# Emulation is slow, so a processor runs the kernels of only its best instruction set. It lacks any later one, so
# an instruction that strays into these kernels, or into the portable code, stops the test.
function(caravan_emulate processor best)
  list(JOIN ARGN , others)
  add_test(NAME ${best}_on_${processor} COMMAND ${QEMU_AARCH64} -cpu ${processor} $<TARGET_FILE:cpu_tests>
                                                --gtest_brief=1 --gtest_filter=Isa.*:ThreadPool*:*/${best}_0)
  set_tests_properties(${best}_on_${processor} PROPERTIES ENVIRONMENT "CARAVAN_TEST_ISAS=${best},${others};CARAVAN_ISA=")
endfunction()

caravan_emulate(cortex-a53 neon scalar)
caravan_emulate(cortex-a76 dotprod neon scalar)
caravan_emulate(max i8mm dotprod neon scalar)
