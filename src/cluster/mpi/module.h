#pragma once

// What caravan-mpi.so offers. Only plain data crosses, and MPI itself ends the job on any failure.

#include <cstddef>

extern "C" {

struct CaravanMpi {
  void (*start)(int* rank, int* ranks);
  // Copies the bytes, and does not wait.
  void (*send)(int rank, int tag, const void* bytes, size_t size);
  // Whether a message from any rank is waiting.
  bool (*probe)(int* rank, int* tag, size_t* size);
  void (*receive)(int rank, int tag, void* bytes, size_t size);
  void (*finish)();
};

inline constexpr const char* kCaravanMpiSymbol = "caravan_mpi_1";
[[gnu::visibility("default")]] extern const CaravanMpi caravan_mpi_1;
}
