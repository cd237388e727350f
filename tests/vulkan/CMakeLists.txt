# The layer with which tests make lavapipe pose as a GPU. It stays loaded, so that its counts last from one instance to
# the next.
if(CMAKE_SYSTEM_NAME STREQUAL Linux)
  set(layer_folder ${PROJECT_BINARY_DIR}/tests/layer)
  add_library(vulkan_test_layer MODULE layer/layer.cpp)
  set_target_properties(vulkan_test_layer PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${layer_folder})
  target_compile_options(vulkan_test_layer PRIVATE -O0)
  target_link_options(vulkan_test_layer PRIVATE LINKER:-z,nodelete)
  configure_file(layer/layer.json ${layer_folder}/layer.json COPYONLY)
endif()

if(NOT TARGET vulkan_tests)
  return()
endif()

# Runs vulkan_tests under the validation layer. Any message from it fails the test.
function(caravan_validated name filter)
  add_test(NAME ${name} COMMAND vulkan_tests --gtest_brief=1 --gtest_filter=${filter})
  set(variables VK_INSTANCE_LAYERS=VK_LAYER_KHRONOS_validation
                VK_LAYER_ENABLES=VK_VALIDATION_FEATURE_ENABLE_SYNCHRONIZATION_VALIDATION_EXT ${ARGN})
  set_tests_properties(${name} PROPERTIES ENVIRONMENT "${variables}" LABELS gpu
                                          FAIL_REGULAR_EXPRESSION "Validation (Error|Warning|Performance)")
endfunction()

set(lavapipe /usr/share/vulkan/icd.d/lvp_icd.${CMAKE_SYSTEM_PROCESSOR}.json)
if(NOT EXISTS ${lavapipe})
  caravan_validated(vulkan *)
  return()
endif()

foreach(size 4 8 16)
  math(EXPR bits "32 * ${size}")
  # Mesa's cache of compiled shaders is not to be shared between widths. The acceptance tests use that of 8 too.
  set(subgroups_of_${size} VK_ICD_FILENAMES=${lavapipe} VK_DRIVER_FILES=${lavapipe} LP_NATIVE_VECTOR_WIDTH=${bits}
                           MESA_SHADER_CACHE_DIR=${PROJECT_BINARY_DIR}/mesa_shaders_${size})
endforeach()
# Compiling shaders takes most of the time. So one size runs everything, and the other two each operation and each
# weight type, with few shapes.
string(JOIN : at_every_size
  Gpu.* Rows.*MatchesTheCpu Rows.NormsMatchTheCpu Rows.KeptRows* Rows.Copies*
  Products.EveryTypeMatchesItsDecodedValuesForOneToken Products.ARowOfFloats* Products.ATableMayBeVeryWide*
  Products.EveryActivation* Products.ExpertsMayHaveBiases* Products.TiesAmongHundreds*
  Attention.Sinks* Attention.TokensMaySee* Attention.BothCacheTypes* Recurrence.MatchesTheCpu*)
# The stand-in for integer dot products does not depend on the size.
set(stand_in NarrowProducts.EveryQuantizedTypeDoesWithoutIntegerDotProducts)
caravan_validated(vulkan_subgroups_of_4 ${at_every_size}:${stand_in} ${subgroups_of_4})
caravan_validated(vulkan_subgroups_of_8 -Narrow* ${subgroups_of_8})
caravan_validated(vulkan_subgroups_of_16 ${at_every_size} ${subgroups_of_16})
set_tests_properties(vulkan_subgroups_of_8 PROPERTIES COST 120)
set_tests_properties(vulkan_subgroups_of_4 vulkan_subgroups_of_16 PROPERTIES COST 30)

# The first layer is nearest to the program. Loaders differ in which of these variables gives the order.
set(system_layers /usr/share/vulkan/explicit_layer.d)

# Told the narrow back end's limits, the validation layer holds it to them.
caravan_validated(vulkan_within_low_limits Narrow*:-${stand_in} ${subgroups_of_8}
                  VK_INSTANCE_LAYERS=VK_LAYER_KHRONOS_validation:VK_LAYER_CARAVAN_test
                  VK_LAYER_PATH=${system_layers}:${layer_folder}
                  CARAVAN_LAYER_KIND=discrete CARAVAN_LAYER_BINDING=262144 CARAVAN_LAYER_GROUPS=7)
set_tests_properties(vulkan_within_low_limits PROPERTIES DEPENDS vulkan_subgroups_of_8)

# The loader passes over a layer that it cannot find, and silence would then prove nothing.
caravan_validated(vulkan_missing_barriers_are_reported Steps.AModelMatchesTheCpu ${subgroups_of_8}
                  VK_INSTANCE_LAYERS=VK_LAYER_CARAVAN_test:VK_LAYER_KHRONOS_validation
                  VK_LAYER_PATH=${layer_folder}:${system_layers} CARAVAN_LAYER_FAULT=no_barriers)
set_tests_properties(vulkan_missing_barriers_are_reported PROPERTIES DEPENDS vulkan_subgroups_of_8
                     FAIL_REGULAR_EXPRESSION VUID- PASS_REGULAR_EXPRESSION "Validation Error.*SYNC-HAZARD")
