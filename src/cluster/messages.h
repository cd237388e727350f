#pragma once

// What a root and its workers say to each other once a session has begun. A change to any of it needs a new version.

#include "cluster/archive.h"
#include "cluster/digest.h"
#include "cluster/wire.h"
#include "compute/cache_shape.h"
#include "model/attention_meter.h"
#include "model/batch.h"
#include "model/slice.h"

namespace caravan {

inline constexpr uint32_t kProtocolVersion = 4;

enum class Say : uint8_t {
  describe,  // Sample; answered by DeviceFacts
  echo,      // how many bytes to answer with
  assign,    // Assignment; answered by requests for blocks, and then by `ready`
  block,     // from a worker, its number; from the root, its bytes
  ready,     // LoadReport
  link,      // answered by the same, once the worker reaches the others
  step,      // Batch, and between stages the hidden rows
  partial,   // a part of a sum
  readout,   // Readout
};

enum class Split : uint8_t { none, tensor, pipeline };

// What a device should time itself on.
struct Sample {
  WeightType type = WeightType::q4_0;
  uint64_t model_bytes = 0;
};

struct SpareCpu {
  std::string device;
  double bytes_per_second = 0;
  double products_per_second = 0;
};

struct GpuFacts {
  uint64_t memory_budget = 0;
  bool shares_memory = false;  // what it holds counts against the machine's budget too
  uint64_t binding_bytes = 0;  // these four are its limits
  uint64_t buffer_bytes = 0;
  uint32_t groups = 0;
  bool integer_dot = false;
  double round_trip_seconds = 0;      // what each exchange costs it
  std::optional<SpareCpu> spare_cpu;  // that the root may use instead
};

// The device and the rates are the GPU's, if it lends one.
struct DeviceFacts {
  std::string name;
  std::string device;
  int threads = 1;
  uint64_t memory_budget = 0;
  double bytes_per_second = 0;     // of weights, in decoding
  double products_per_second = 0;  // multiply-adds, in reading a prompt
  double sustained_share = 1;      // of those rates, what other programs leave
  std::string reason;              // why `auto` took this device
  std::optional<GpuFacts> gpu;
};

// How the members work together; the same for all.
struct Formation {
  Split split = Split::none;
  std::vector<Contact> ranks;  // the root first
  Wire wire = Wire::q8_0;
  uint64_t scatter_above_bytes = 0;  // larger sums are shared out by reduce-scatter
};

struct Assignment {
  ModelSpec spec;
  Slice slice;
  KvType kv = KvType::f16;
  Capacity capacity;
  Formation formation;
  int rank = 0;
  std::vector<WeightType> types;  // of the slice's weights, in the order of tensor_specs
  std::vector<Digest> blocks;
  bool on_gpu = false;
};

struct LoadReport {
  uint64_t received_bytes = 0;
  std::string storing_fault;  // why blocks were not kept, if they were not
};

// A rank's part of one row: all its logits, or with `tokens` only those. Or else a whole hidden row.
struct RowReadout {
  std::vector<Token> tokens;
  std::vector<float> logits;
};

struct Readout {
  std::vector<RowReadout> rows;
  std::vector<AttentionShare> attention;  // for each row, or empty if the batch does not read it
};

void fields(auto& visit, Sample& x) { visit(x.type, x.model_bytes); }
void fields(auto& visit, SpareCpu& x) { visit(x.device, x.bytes_per_second, x.products_per_second); }
void fields(auto& visit, GpuFacts& x) {
  visit(x.memory_budget, x.shares_memory, x.binding_bytes, x.buffer_bytes, x.groups, x.integer_dot,
        x.round_trip_seconds, x.spare_cpu);
}
void fields(auto& visit, DeviceFacts& x) {
  visit(x.name, x.device, x.threads, x.memory_budget, x.bytes_per_second, x.products_per_second, x.sustained_share,
        x.reason, x.gpu);
}
void fields(auto& visit, Contact& x) { visit(x.member, x.address); }
void fields(auto& visit, Formation& x) { visit(x.split, x.ranks, x.wire, x.scatter_above_bytes); }
void fields(auto& visit, Assignment& x) {
  visit(x.spec, x.slice, x.kv, x.capacity, x.formation, x.rank, x.types, x.blocks, x.on_gpu);
}
void fields(auto& visit, LoadReport& x) { visit(x.received_bytes, x.storing_fault); }
void fields(auto& visit, RowReadout& x) { visit(x.tokens, x.logits); }
void fields(auto& visit, Readout& x) { visit(x.rows, x.attention); }

// These name every member, so that one added to the struct and not here fails to compile.
void fields(auto& visit, AttentionShare& x) {
  auto& [a, b, c, d] = x;
  visit(a, b, c, d);
}
void fields(auto& visit, Yarn& x) {
  auto& [a, b, c] = x;
  visit(a, b, c);
}
void fields(auto& visit, RopeSpec& x) {
  auto& [a, b, c, d, e, f, g, h, i] = x;
  visit(a, b, c, d, e, f, g, h, i);
}
void fields(auto& visit, ExpertSpec& x) {
  auto& [a, b, c, d, e] = x;
  visit(a, b, c, d, e);
}
void fields(auto& visit, DeltaShape& x) {
  auto& [a, b, c] = x;
  visit(a, b, c);
}
void fields(auto& visit, LayerSpec& x) {
  auto& [a, b, c, d, e, f, g, h, i, j, k, l, m, n, o, p, q, r, s, t, u, v, w, y, z] = x;
  visit(a, b, c, d, e, f, g, h, i, j, k, l, m, n, o, p, q, r, s, t, u, v, w, y, z);
}
void fields(auto& visit, ModelSpec& x) {
  auto& [a, b, c, d, e, f, g, h, i, j, k, l, m, n, o, p] = x;
  visit(a, b, c, d, e, f, g, h, i, j, k, l, m, n, o, p);
}
void fields(auto& visit, Range& x) { visit(x.begin, x.end); }
void fields(auto& visit, LayerSlice& x) {
  auto& [a, b, c, d] = x;
  visit(a, b, c, d);
}
void fields(auto& visit, Slice& x) {
  auto& [a, b, c, only_on_one_machine] = x;
  visit(a, b, c);
}
void fields(auto& visit, Capacity& x) {
  auto& [a, b, c, d, e] = x;
  visit(a, b, c, d, e);
}
void fields(auto& visit, BatchSequence& x) {
  auto& [a, b, c, d, e, f] = x;
  visit(a, b, c, d, e, f);
}
void fields(auto& visit, PageCopy& x) { visit(x.group, x.from, x.to); }
void fields(auto& visit, Batch& x) {
  auto& [a, b, c, d] = x;
  visit(a, b, c, d);
}

// The fields of a message, which must outlive the result. Another kind of message is its sender's fault.
inline Unpacker opened(const Delivery& delivery, Say expected) {
  if (delivery.bytes.empty() || static_cast<Say>(delivery.bytes[0]) != expected) {
    throw MemberLost(delivery.member, "it sent a message out of turn");
  }
  return Unpacker(std::span(delivery.bytes).subspan(1));
}

}  // namespace caravan
