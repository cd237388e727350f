pkg_check_modules(ZEROMQ REQUIRED IMPORTED_TARGET libzmq>=4.3)
find_package(OpenSSL REQUIRED COMPONENTS Crypto)
caravan_library(cluster USES model TESTS_USE cpu engine)
target_link_libraries(caravan_cluster PRIVATE PkgConfig::ZEROMQ OpenSSL::Crypto)
# Partial sums are rounded and added by loops that rely on the compiler's vectoriser.
set_source_files_properties(wire.cpp PROPERTIES COMPILE_OPTIONS -O3)

# A module of its own, so that the program runs where MPI is not installed.
pkg_check_modules(MPI QUIET IMPORTED_TARGET mpi-c)
if(NOT MPI_FOUND)
  pkg_search_module(MPI QUIET IMPORTED_TARGET ompi-c mpich)
endif()
if(MPI_FOUND)
  add_library(caravan-mpi MODULE mpi/module.cpp)
  set_target_properties(caravan-mpi PROPERTIES PREFIX "" SUFFIX .so LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
  target_include_directories(caravan-mpi PRIVATE ${PROJECT_SOURCE_DIR}/src)
  target_compile_definitions(caravan-mpi PRIVATE OMPI_SKIP_MPICXX MPICH_SKIP_MPICXX)
  target_link_libraries(caravan-mpi PRIVATE PkgConfig::MPI)
endif()
