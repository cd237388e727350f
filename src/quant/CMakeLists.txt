caravan_library(quant USES base)
# The plain decoders rely on the compiler's vectoriser.
target_compile_options(caravan_quant PRIVATE -O3)

caravan_kernels(quant baseline 4)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  caravan_kernels(quant avx2 8 -mavx2)
endif()
