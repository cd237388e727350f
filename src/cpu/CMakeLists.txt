caravan_library(cpu USES compute)

caravan_kernels(cpu scalar 4)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  set(avx2 -mavx2 -mfma -mf16c)
  caravan_kernels(cpu avx2 8 ${avx2})
  caravan_kernels(cpu avx_vnni 8 ${avx2} -mavxvnni)
  caravan_kernels(cpu avx512 16 ${avx2} -mavx512f -mavx512bw -mavx512dq -mavx512vl -mavx512vnni)
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "aarch64|arm64")
  # GCC's scheduling before register allocation hoists a whole tile's loads, and then spills them.
  set(arm $<$<CXX_COMPILER_ID:GNU>:-fno-schedule-insns>)
  # Clang warns when it declines a hint to unroll, as clang 14 does once in the baseline's kernels.
  set(declined $<$<CXX_COMPILER_ID:Clang,AppleClang>:-Wno-pass-failed>)
  caravan_kernels(cpu neon 4 ${arm} ${declined})
  caravan_kernels(cpu dotprod 4 ${arm} -march=armv8.2-a+dotprod)
  caravan_kernels(cpu i8mm 4 ${arm} -march=armv8.2-a+dotprod+i8mm)
endif()
