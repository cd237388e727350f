# A toolchain file for Debian's cross compiler. -DCMAKE_CXX_COMPILER=clang++ uses clang with the same libraries.
set(CMAKE_SYSTEM_NAME Linux)
set(CMAKE_SYSTEM_PROCESSOR aarch64)
if(NOT CMAKE_CXX_COMPILER)
  set(CMAKE_CXX_COMPILER aarch64-linux-gnu-g++)
endif()
set(CMAKE_CXX_COMPILER_TARGET aarch64-linux-gnu)
# The emulator then needs no ARM libraries.
set(CMAKE_EXE_LINKER_FLAGS_INIT -static)
