add_executable(caravan-measure main.cpp constraints.cpp limits.cpp matrices.cpp raspberry_pi.cpp sampler_cost.cpp)
target_include_directories(caravan-measure PRIVATE ${PROJECT_SOURCE_DIR}/tests)
target_link_libraries(caravan-measure PRIVATE caravan_runtime caravan_cpu caravan_grammar)
caravan_build_quickly(caravan-measure libraries)

add_executable(caravan-speculation speculation.cpp)
target_link_libraries(caravan-speculation PRIVATE caravan_runtime)

add_executable(caravan-gpu gpu.cpp)
target_include_directories(caravan-gpu PRIVATE ${PROJECT_SOURCE_DIR}/tests)
target_link_libraries(caravan-gpu PRIVATE caravan_runtime)

# Its definitions are linked first, so the runtime library's devices.cpp is left out.
add_executable(caravan-emulated emulated.cpp)
target_link_libraries(caravan-emulated PRIVATE caravan_cli)

set_target_properties(caravan-measure caravan-speculation caravan-gpu caravan-emulated PROPERTIES
  RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}
  EXCLUDE_FROM_ALL $<NOT:$<BOOL:${CARAVAN_TESTS}>>)
