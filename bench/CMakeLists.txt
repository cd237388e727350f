add_executable(caravan-measure main.cpp limits.cpp matrices.cpp)
set_target_properties(caravan-measure PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}
                                                 EXCLUDE_FROM_ALL $<NOT:$<BOOL:${CARAVAN_TESTS}>>)
target_include_directories(caravan-measure PRIVATE ${PROJECT_SOURCE_DIR}/tests)
target_link_libraries(caravan-measure PRIVATE caravan_cpu)
