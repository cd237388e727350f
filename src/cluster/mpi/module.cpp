#include "cluster/mpi/module.h"

#include <mpi.h>

#include <list>
#include <vector>

namespace {

struct Sending {
  std::vector<char> bytes;
  MPI_Request request = MPI_REQUEST_NULL;
};

std::list<Sending> sendings;

void forget_sent() {
  sendings.remove_if([](Sending& sending) {
    int is_done = 0;
    MPI_Test(&sending.request, &is_done, MPI_STATUS_IGNORE);
    return is_done != 0;
  });
}

void start(int* rank, int* ranks) {
  int provided = 0;
  // The loader's threads take turns to ask for weights.
  MPI_Init_thread(nullptr, nullptr, MPI_THREAD_SERIALIZED, &provided);
  MPI_Comm_rank(MPI_COMM_WORLD, rank);
  MPI_Comm_size(MPI_COMM_WORLD, ranks);
}

void send(int rank, int tag, const void* bytes, size_t size) {
  const char* first = static_cast<const char*>(bytes);
  Sending& sending = sendings.emplace_back(Sending{{first, first + size}});
  MPI_Isend(sending.bytes.data(), static_cast<int>(size), MPI_BYTE, rank, tag, MPI_COMM_WORLD, &sending.request);
}

bool probe(int* rank, int* tag, size_t* size) {
  forget_sent();
  int is_waiting = 0;
  MPI_Status status;
  MPI_Iprobe(MPI_ANY_SOURCE, MPI_ANY_TAG, MPI_COMM_WORLD, &is_waiting, &status);
  if (is_waiting == 0) return false;
  int count = 0;
  MPI_Get_count(&status, MPI_BYTE, &count);
  *rank = status.MPI_SOURCE;
  *tag = status.MPI_TAG;
  *size = count;
  return true;
}

void receive(int rank, int tag, void* bytes, size_t size) {
  MPI_Recv(bytes, static_cast<int>(size), MPI_BYTE, rank, tag, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
}

void finish() {
  for (Sending& sending : sendings) MPI_Wait(&sending.request, MPI_STATUS_IGNORE);
  MPI_Finalize();
}

}  // namespace

const CaravanMpi caravan_mpi_1 = {start, send, probe, receive, finish};
