set(targets model_files tokenizer jinja_template constraint api cluster)

if(NOT CARAVAN_FUZZ)
  list(TRANSFORM targets APPEND .cpp)
  add_executable(fuzz_replay replay.cpp harness.cpp ${targets})
  # As one file, they parse their headers once.
  set_target_properties(fuzz_replay PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests UNITY_BUILD ON
                        UNITY_BUILD_CODE_BEFORE_INCLUDE "// NOLINTNEXTLINE(bugprone-suspicious-include)")
  target_compile_options(fuzz_replay PRIVATE -O0)
  target_include_directories(fuzz_replay PRIVATE ${PROJECT_SOURCE_DIR}/tests)
  target_link_libraries(fuzz_replay PRIVATE caravan_runtime caravan_dialects)
  add_test(NAME fuzz_replay COMMAND fuzz_replay ${CMAKE_CURRENT_SOURCE_DIR}/failures)

  # Never built here, but listed so that lint sees them.
  add_library(fuzz_tools OBJECT EXCLUDE_FROM_ALL driver.cpp json_mutator.cpp cluster_seeds.cpp)
  target_compile_definitions(fuzz_tools PRIVATE CARAVAN_FUZZ_TARGET=api)
  target_include_directories(fuzz_tools PRIVATE ${PROJECT_SOURCE_DIR}/tests)
  target_link_libraries(fuzz_tools PRIVATE caravan_cluster)
  return()
endif()

add_library(fuzz_harness STATIC harness.cpp json_mutator.cpp)
target_link_libraries(fuzz_harness PUBLIC caravan_base)
target_include_directories(fuzz_harness PUBLIC ${PROJECT_SOURCE_DIR}/tests)
target_compile_options(fuzz_harness PRIVATE -fno-sanitize=fuzzer-no-link,undefined)

function(caravan_fuzzer target)
  add_executable(fuzz_${target} driver.cpp ${target}.cpp)
  target_compile_definitions(fuzz_${target} PRIVATE CARAVAN_FUZZ_TARGET=${target})
  # Coverage of the harness itself is of no interest.
  target_compile_options(fuzz_${target} PRIVATE -fno-sanitize=fuzzer-no-link,undefined)
  target_link_libraries(fuzz_${target} PRIVATE fuzz_harness ${ARGN} -fsanitize=fuzzer)
endfunction()

# All of the runtime would bring the kernels, which take long to compile with sanitizers.
file(GLOB layouts ${PROJECT_SOURCE_DIR}/src/runtime/*_layout.cpp)
add_library(fuzz_layouts STATIC ${layouts} ${PROJECT_SOURCE_DIR}/src/runtime/folder_contents.cpp)
target_link_libraries(fuzz_layouts PUBLIC caravan_model caravan_text caravan_hub)

caravan_fuzzer(model_files fuzz_layouts)
caravan_fuzzer(tokenizer caravan_grammar)
caravan_fuzzer(jinja_template caravan_text)
caravan_fuzzer(constraint caravan_grammar)
caravan_fuzzer(api caravan_dialects)
caravan_fuzzer(cluster caravan_cluster)

add_executable(cluster_seeds cluster_seeds.cpp)
target_compile_options(cluster_seeds PRIVATE -O0 -fno-sanitize=fuzzer-no-link,undefined)
target_link_libraries(cluster_seeds PRIVATE fuzz_harness caravan_cluster)
