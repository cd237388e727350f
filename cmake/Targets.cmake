# Spares the compiler repeated work. KIND, libraries or tests, picks the headers of Precompiled.cmake, if there are any.
# A folder's files use the same templates, so they compile in half the time when joined. A batch is small enough to
# rebuild after an edit, and a file with options of its own stays out. A compiler cache does better with single files.
function(caravan_build_quickly target kind)
  if(TARGET precompiled_for_${kind})
    target_precompile_headers(${target} REUSE_FROM precompiled_for_${kind})
  endif()
  if(NOT CMAKE_CXX_COMPILER_LAUNCHER)
    get_target_property(sources ${target} SOURCES)
    list(LENGTH sources count)
    math(EXPR batches "(${count} + 15) / 16")
    math(EXPR size "(${count} + ${batches} - 1) / ${batches}")
    set_target_properties(${target} PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE ${size})
    # It would take the joined files for headers.
    target_compile_options(${target} PRIVATE $<$<CXX_COMPILER_ID:GNU>:-Wno-subobject-linkage>)
  endif()
endfunction()

# Makes the library caravan_NAME from the current folder's sources and, when tests are on, the program NAME_tests
# from the matching folder under tests/. A folder with its own CMakeLists.txt says there how the program is run.
function(caravan_library name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "USES;LINKS;TESTS_USE")
  list(TRANSFORM arg_USES PREPEND caravan_)
  list(TRANSFORM arg_TESTS_USE PREPEND caravan_)

  file(GLOB sources CONFIGURE_DEPENDS *.cpp)
  add_library(caravan_${name} STATIC ${sources})
  target_include_directories(caravan_${name} PUBLIC ${PROJECT_SOURCE_DIR}/src)
  target_link_libraries(caravan_${name} PUBLIC ${arg_USES} ${arg_LINKS})
  caravan_build_quickly(caravan_${name} libraries)

  file(RELATIVE_PATH folder ${PROJECT_SOURCE_DIR}/src ${CMAKE_CURRENT_SOURCE_DIR})
  file(GLOB tests CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/tests/${folder}/*.cpp)
  if(CARAVAN_TESTS AND tests)
    add_executable(${name}_tests ${tests})
    set_target_properties(${name}_tests PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
    target_include_directories(${name}_tests PRIVATE ${PROJECT_SOURCE_DIR}/tests)
    # Tests compile several times faster unoptimised, and the code they test is still optimised.
    target_compile_options(${name}_tests PRIVATE -O0)
    target_link_libraries(${name}_tests PRIVATE caravan_${name} ${arg_TESTS_USE} GTest::gmock GTest::gtest_main rapidcheck)
    caravan_build_quickly(${name}_tests tests)
    if(NOT EXISTS ${PROJECT_SOURCE_DIR}/tests/${folder}/CMakeLists.txt)
      add_test(NAME ${name} COMMAND ${name}_tests --gtest_brief=1)
      set_tests_properties(${name} PROPERTIES ENVIRONMENT RC_PARAMS=seed=1)
    endif()
  endif()
endfunction()

# Adds the current folder's kernels/table.cpp to caravan_NAME, built for one instruction set. Only these objects may use
# more than the baseline processor has.
function(caravan_kernels name isa lanes)
  set(kernels ${name}_kernels_${isa})
  add_library(${kernels} OBJECT kernels/table.cpp)
  target_include_directories(${kernels} PRIVATE ${PROJECT_SOURCE_DIR}/src)
  target_compile_definitions(${kernels} PRIVATE CARAVAN_ISA_${isa} CARAVAN_LANES=${lanes} CARAVAN_KERNELS=${isa}_kernels)
  target_compile_options(${kernels} PRIVATE -O2 -fno-math-errno ${ARGN})
  target_sources(caravan_${name} PRIVATE $<TARGET_OBJECTS:${kernels}>)
  if(CARAVAN_TESTS OR CARAVAN_EMULATED_ARM)
    add_test(NAME symbols_${name}_${isa} COMMAND ${CMAKE_COMMAND} -DNM=${CMAKE_NM} -DOBJECT=$<TARGET_OBJECTS:${kernels}>
                                                 -P ${PROJECT_SOURCE_DIR}/tests/cpu/symbols_test.cmake)
  endif()
endfunction()
