# The target tsan builds the program and the threaded suites under ThreadSanitizer, for scripts/test_tsan.sh.
# To be cheap, it compiles again only the folders whose data threads share. Their objects are linked first,
# and the usual libraries supply the rest: kernels, file readers, downloads, Vulkan and the commands.
set(CMAKE_EXPORT_COMPILE_COMMANDS OFF)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tsan)
add_compile_options(-fsanitize=thread -O1 -g1 -w)
add_link_options(-fsanitize=thread)
add_custom_target(tsan)
if(TARGET precompiled_for_libraries)
  add_library(precompiled_for_tsan OBJECT ${nothing})
  target_link_libraries(precompiled_for_tsan PRIVATE fmt::fmt Threads::Threads)
  target_precompile_headers(precompiled_for_tsan PRIVATE ${caravan_common_headers})
endif()

# Makes the objects tsan_TARGET from those of TARGET's sources that match a pattern.
function(caravan_instrument target pattern)
  get_target_property(sources ${target} SOURCES)
  list(FILTER sources INCLUDE REGEX ${pattern})
  # Slow to compile and without shared data, or replaced in caravan-emulated.
  list(FILTER sources EXCLUDE REGEX "/(request_parser|reports|web_files|devices)\\.cpp$")
  add_library(tsan_${target} OBJECT ${sources})
  foreach(property INCLUDE_DIRECTORIES COMPILE_DEFINITIONS)
    set_property(TARGET tsan_${target} PROPERTY ${property} $<TARGET_PROPERTY:${target},${property}>)
  endforeach()
  caravan_build_quickly(tsan_${target} tsan)
  set_target_properties(tsan_${target} PROPERTIES UNITY_BUILD_BATCH_SIZE 0)
endfunction()

set(instrumented "")
foreach(name base cpu model engine cluster jinja text grammar chat runtime server)
  caravan_instrument(caravan_${name} "\\.cpp$")
  list(APPEND instrumented $<TARGET_OBJECTS:tsan_caravan_${name}>)
endforeach()

function(caravan_tsan_program name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "SOURCES;LINKS")
  add_executable(tsan-${name} ${instrumented} ${arg_SOURCES})
  set_target_properties(tsan-${name} PROPERTIES OUTPUT_NAME ${name})
  target_link_libraries(tsan-${name} PRIVATE ${arg_LINKS} caravan_server)
  add_dependencies(tsan tsan-${name})
endfunction()

caravan_tsan_program(caravan LINKS caravan_cli)
caravan_tsan_program(caravan-emulated SOURCES ${PROJECT_SOURCE_DIR}/bench/emulated.cpp LINKS caravan_cli)
caravan_tsan_program(race SOURCES race.cpp)
set_target_properties(tsan-race PROPERTIES EXPORT_COMPILE_COMMANDS ON)

# Tests that start threads themselves are instrumented too, and a pattern picks their files. Others keep their objects.
function(caravan_tsan_suite name filter)
  set(objects ${name}_tests)
  if(ARGN)
    caravan_instrument(${name}_tests ${ARGN})
    set(objects tsan_${name}_tests)
  endif()
  caravan_tsan_program(${name}_tests SOURCES $<TARGET_OBJECTS:${objects}> LINKS GTest::gmock GTest::gtest_main rapidcheck)
  add_dependencies(tsan-${name}_tests ${objects})
  add_test(NAME tsan_${name} CONFIGURATIONS tsan COMMAND tsan-${name}_tests --gtest_brief=1 --gtest_filter=${filter})
  set_tests_properties(tsan_${name} PROPERTIES ENVIRONMENT RC_PARAMS=seed=1 LABELS tsan)
endfunction()

caravan_tsan_suite(cluster * "\\.cpp$")
caravan_tsan_suite(engine *)
caravan_tsan_suite(server * "\\.cpp$")
# Plans are pure functions, and their searches would take minutes.
caravan_tsan_suite(runtime -GpuPlan.*:Plan.*:Refusal.*:Tenancy.*)
caravan_tsan_suite(cpu * thread_pool_test)
