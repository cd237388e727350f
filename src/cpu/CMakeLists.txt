caravan_library(cpu USES compute)

# Adds the kernels, built for one instruction set. Only these objects may use more than the baseline processor has.
function(caravan_kernels isa lanes)
  add_library(kernels_${isa} OBJECT kernels/table.cpp)
  target_include_directories(kernels_${isa} PRIVATE ${PROJECT_SOURCE_DIR}/src)
  target_compile_definitions(kernels_${isa} PRIVATE CARAVAN_ISA_${isa} CARAVAN_LANES=${lanes}
                                                    CARAVAN_KERNELS=${isa}_kernels)
  target_compile_options(kernels_${isa} PRIVATE -O2 -fno-math-errno ${ARGN})
  target_sources(caravan_cpu PRIVATE $<TARGET_OBJECTS:kernels_${isa}>)
  if(CARAVAN_TESTS OR CARAVAN_EMULATED_ARM)
    add_test(NAME symbols_${isa} COMMAND ${CMAKE_COMMAND} -DNM=${CMAKE_NM} -DOBJECT=$<TARGET_OBJECTS:kernels_${isa}>
                                         -P ${PROJECT_SOURCE_DIR}/tests/cpu/symbols_test.cmake)
  endif()
endfunction()

caravan_kernels(scalar 4)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  set(avx2 -mavx2 -mfma -mf16c)
  caravan_kernels(avx2 8 ${avx2})
  caravan_kernels(avx_vnni 8 ${avx2} -mavxvnni)
  caravan_kernels(avx512 16 ${avx2} -mavx512f -mavx512bw -mavx512dq -mavx512vl -mavx512vnni)
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "aarch64|arm64")
  # GCC's scheduling before register allocation hoists a whole tile's loads, and then spills them.
  set(arm $<$<CXX_COMPILER_ID:GNU>:-fno-schedule-insns>)
  # Clang warns when it declines a hint to unroll, as clang 14 does once in the baseline's kernels.
  set(declined $<$<CXX_COMPILER_ID:Clang,AppleClang>:-Wno-pass-failed>)
  caravan_kernels(neon 4 ${arm} ${declined})
  caravan_kernels(dotprod 4 ${arm} -march=armv8.2-a+dotprod)
  caravan_kernels(i8mm 4 ${arm} -march=armv8.2-a+dotprod+i8mm)
endif()
