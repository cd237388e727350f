caravan_library(cpu USES compute)

# Adds the kernels, built for one instruction set. Only these objects may use more than the baseline processor has.
function(caravan_kernels isa lanes)
  add_library(kernels_${isa} OBJECT kernels/table.cpp)
  target_include_directories(kernels_${isa} PRIVATE ${PROJECT_SOURCE_DIR}/src)
  target_compile_definitions(kernels_${isa} PRIVATE CARAVAN_ISA_${isa} CARAVAN_LANES=${lanes}
                                                    CARAVAN_KERNELS=${isa}_kernels)
  target_compile_options(kernels_${isa} PRIVATE -O2 -fno-math-errno ${ARGN})
  target_sources(caravan_cpu PRIVATE $<TARGET_OBJECTS:kernels_${isa}>)
endfunction()

caravan_kernels(scalar 4)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  set(avx2 -mavx2 -mfma -mf16c)
  caravan_kernels(avx2 8 ${avx2})
  caravan_kernels(avx_vnni 8 ${avx2} -mavxvnni)
  caravan_kernels(avx512 16 ${avx2} -mavx512f -mavx512bw -mavx512dq -mavx512vl -mavx512vnni)
endif()
