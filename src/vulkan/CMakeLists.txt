# Only the headers: the library is loaded at run time.
find_path(VULKAN_HEADERS vulkan/vulkan_core.h REQUIRED)
find_program(GLSLC glslc REQUIRED)

caravan_library(vulkan USES compute TESTS_USE cpu model)
target_include_directories(caravan_vulkan SYSTEM PRIVATE ${VULKAN_HEADERS} ${CMAKE_CURRENT_BINARY_DIR})

file(GLOB shader_parts CONFIGURE_DEPENDS shaders/*.glsl)
# Compiles a shader to NAME.inc, a list of words that shaders.cpp includes. Drivers optimise it: glslc's own optimiser
# drops `precise` from the loops that it unrolls.
function(caravan_shader name source)
  add_custom_command(
    OUTPUT ${name}.inc
    COMMAND ${GLSLC} --target-env=vulkan1.1 -O0 -Werror -mfmt=num ${ARGN} ${source} -o ${name}.inc
    DEPENDS ${source} ${shader_parts}
    VERBATIM)
  target_sources(caravan_vulkan PRIVATE ${name}.inc)
endfunction()

file(GLOB shaders CONFIGURE_DEPENDS shaders/*.comp)
foreach(source IN LISTS shaders)
  get_filename_component(name ${source} NAME_WE)
  caravan_shader(${name} ${source})
  if(name MATCHES "^product_")
    caravan_shader(${name}_dot ${source} -DINTEGER_DOT)
  endif()
endforeach()
