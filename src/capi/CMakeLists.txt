file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_library(caravan_shared SHARED ${sources})
target_include_directories(caravan_shared PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
target_link_libraries(caravan_shared PRIVATE caravan_runtime caravan_dialects)
target_compile_definitions(caravan_shared PRIVATE CARAVAN_VERSION="${PROJECT_VERSION}")
target_compile_options(caravan_shared PRIVATE -O1)
caravan_build_quickly(caravan_shared libraries)
set_target_properties(caravan_shared PROPERTIES
  OUTPUT_NAME caravan
  SOVERSION 1
  LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
# Hidden visibility is not enough: the standard library marks its templates for export.
if(APPLE)
  target_link_options(caravan_shared PRIVATE "LINKER:-exported_symbol,_caravan_*")
else()
  set(exports ${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
  target_link_options(caravan_shared PRIVATE LINKER:--version-script=${exports} LINKER:--no-undefined)
  set_target_properties(caravan_shared PROPERTIES LINK_DEPENDS ${exports})
endif()
