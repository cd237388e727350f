caravan_library(quant USES base)
# The plain decoders rely on the compiler's vectoriser.
target_compile_options(caravan_quant PRIVATE -O3)

# GCC's -O2 leaves a loop of unknown length unvectorised.
set(vectorise $<$<CXX_COMPILER_ID:GNU>:-fvect-cost-model=dynamic>)
caravan_kernels(quant baseline 4 ${vectorise})
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  caravan_kernels(quant avx2 8 ${vectorise} -mavx2)
endif()
