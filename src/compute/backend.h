#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>

#include "base/token.h"
#include "compute/cache_shape.h"
#include "compute/variants.h"
#include "quant/types.h"

namespace caravan {

// Floats in a back end's memory. Operations see them as dense rows, one for each token.
class Buffer {
 public:
  virtual ~Buffer() = default;
};

struct MatrixShape {
  WeightType type = WeightType::f32;
  int rows = 0;  // outputs
  int columns = 0;
  int members = 1;  // a stack holds one matrix of this size for each expert
};

// Weights, in whatever layout their back end likes.
class Matrix {
 public:
  explicit Matrix(const MatrixShape& matrix_shape) : shape(matrix_shape) {}
  virtual ~Matrix() = default;

  const MatrixShape shape;
};

// One layer's pages: of keys and values, or of recurrent states.
class Cache {
 public:
  virtual ~Cache() = default;
};

// Fills `out` with whole rows of one member, in the file's layout. Called from several threads.
using RowReader = std::function<void(int member, int first_row, std::span<std::byte> out)>;

// The rows that a matrix multiplies; RMS-normalised first if there is a `norm`.
struct Input {
  const Buffer* values = nullptr;
  int rows = 0;
  const Buffer* norm = nullptr;
  float epsilon = 0;
};

struct Linear {
  const Matrix* matrix = nullptr;
  const Buffer* bias = nullptr;
};

struct Projection {
  Linear weights;
  Buffer* out = nullptr;
};

// down(activation(gate(input), up(input))). With no matrix for `up`, that is 1.
struct FeedForward {
  Linear gate;
  Linear up;
  const Matrix* down = nullptr;
  Activation activation = Activation::silu;
  const Buffer* down_bias = nullptr;  // only for experts
};

// A row goes to the `used` experts that the router scores highest, the lower first on a tie, weighted by a softmax.
struct Routing {
  const Matrix* router = nullptr;
  int used = 0;
  bool normalized = true;        // the softmax is over the chosen experts, and not over all
  int first_expert = 0;          // of those that this device holds; the others add nothing
  const Buffer* norm = nullptr;  // if set, the router reads the input under this norm instead
  const Buffer* bias = nullptr;
  float factor = 1;                // of the scores, after the bias
  const Buffer* scales = nullptr;  // of each expert's weight, after the softmax; for all experts
};

// The heads of queries or of keys. Each is RMS-normalised first if there is a `norm`.
struct Heads {
  Buffer* values = nullptr;
  int count = 0;
  int size = 0;
  const Buffer* norm = nullptr;
  float epsilon = 0;
};

// RoPE for the first `size` values of each head. A row holds cosines and sines, placed as the values of a pair are.
struct Turns {
  const Buffer* values = nullptr;
  int size = 0;
  Pairing pairing = Pairing::neighbours;
};

// factor * norm(values + bias), which may overwrite `values`.
struct Update {
  Buffer* values = nullptr;
  const Buffer* bias = nullptr;
  const Buffer* norm = nullptr;
  float epsilon = 0;
  float factor = 1;
};

// RMS, times the weights and plus the bias where there are any. One that `centres` first takes away the mean.
struct Norm {
  const Buffer* weights = nullptr;
  float epsilon = 0;
  const Buffer* bias = nullptr;
  bool centres = false;
};

// out = activation(gates, values), for each of `width` columns. `out` may be either, if its rows are `width` long.
struct Gating {
  Activation activation = Activation::sigmoid;
  const Buffer* gates = nullptr;
  int gate_width = 0;  // `width`, or 1 for a gate that serves its whole row
  const Buffer* values = nullptr;
  int value_width = 0;
  int first_value = 0;  // of each row
};

// A gated delta rule. With H key heads, value head j goes with key head j % H. Each input is convolved with its last
// few and passed through SiLU; queries and keys are divided by sqrt(their squares + 1e-6), and queries by sqrt(their
// size). Each value head then has a state S of [key][value], at first zeros, and for each token:
//   S *= exp(rate * softplus(decay + decay_bias));  S += key x sigmoid(strength) * (value - key . S)
//   out = norm(query . S) * silu(gate)
struct DeltaRule {
  const Buffer* inputs = nullptr;     // [row][queries, keys, values]
  const Buffer* gates = nullptr;      // [row][value head][value], as is the result
  const Buffer* strengths = nullptr;  // [row][value head]
  const Buffer* decays = nullptr;     // [row][value head]
  const Buffer* taps = nullptr;       // [tap][input]; the last is for the token itself
  const Buffer* rates = nullptr;      // [value head], negative
  const Buffer* decay_bias = nullptr;
  const Buffer* norm = nullptr;  // [value]
  float epsilon = 0;
};

// Consecutive tokens of one sequence.
struct Run {
  int first_row = 0;
  int rows = 0;
  int first_position = 0;
  std::span<const int32_t> pages;  // indexed by position / kPageTokens, or by position / kChunkTokens
};

// Query head h reads KV head (h + group_offset) / group. The offset is not 0 on a rank that starts inside a group.
struct AttentionShape {
  int heads = 0;
  int group = 1;
  int group_offset = 0;
  int window = 0;  // how many positions a token sees, itself included; 0 for all
  float scale = 1;
  float cap = 0;                  // if not 0, a scaled score becomes cap * tanh(score / cap)
  bool sees_ahead = false;        // to the end of its run
  const Buffer* sinks = nullptr;  // for each head, the scaled score of one more key, whose value is zero

  int first_seen(int position) const { return window == 0 ? 0 : std::max(0, position + 1 - window); }
  // The positions in the pages that a token sees.
  int paged_positions(int position) const {
    return (pages_for(position + 1) - first_seen(position) / kPageTokens) * kPageTokens;
  }
};

// Of one head's attention for one token. Buffers hold it as two floats.
struct HeadSummary {
  float entropy = 0;   // of the weights, in bits
  float strength = 0;  // the mean magnitude of the scores, once scaled and capped
};

// The operations of a forward pass. What a row gets never depends on the other rows, or on the thread count.
class Backend {
 public:
  virtual ~Backend() = default;

  virtual std::unique_ptr<Buffer> make_buffer(size_t floats) = 0;
  virtual std::unique_ptr<Matrix> make_matrix(const MatrixShape& shape, const RowReader& read) = 0;
  // Keeps `read`, and calls it at each use for the rows that are needed.
  virtual std::unique_ptr<Matrix> make_streamed_matrix(const MatrixShape& shape, RowReader read) = 0;
  virtual std::unique_ptr<Cache> make_cache(const CacheShape& shape, int pages) = 0;

  virtual void write(Buffer& buffer, std::span<const float> values) = 0;
  // Waits for earlier operations. The result is good until the next one.
  virtual std::span<float> read(Buffer& buffer, size_t floats) = 0;

  // Row i of `out` is row tokens[i] - first_token of the table, or zeros if the table lacks that row.
  virtual void embed(const Matrix& table, Token first_token, std::span<const Token> tokens, Buffer& out) = 0;
  virtual void project(const Input& input, std::span<const Projection> projections) = 0;
  virtual void feed_forward(const Input& input, const FeedForward& weights, Buffer& out) = 0;
  // The matrices of `experts` are stacks, and their biases are [member][output].
  virtual void mix_experts(const Input& input, const Routing& routing, const FeedForward& experts, Buffer& out) = 0;
  virtual void rotate(const Heads& heads, int rows, const Turns& turns) = 0;
  virtual void store(Cache& cache, std::span<const Run> runs, const Buffer& keys, const Buffer& values) = 0;
  virtual void attend(const Cache& cache, std::span<const Run> runs, const AttentionShape& shape, const Buffer& queries,
                      Buffer& out) = 0;
  // The softmax of `attend`, with no sinks and no values. Each row of the runs in turn gets
  // [head][shape.paged_positions] of `weights`, with zeros where it does not see, and a HeadSummary for each head.
  virtual void weigh(const Cache& cache, std::span<const Run> runs, const AttentionShape& shape, const Buffer& queries,
                     Buffer& weights, Buffer& summaries) = 0;
  // A chunk's first token starts its page from the page of the chunk before, which may be the same one.
  virtual void recur(Cache& cache, std::span<const Run> runs, const DeltaRule& rule, Buffer& out) = 0;
  virtual void copy_page(Cache& cache, int from, int to) = 0;
  virtual void add(Buffer& sum, const Update& update, int rows, int width) = 0;
  virtual void normalize(Buffer& values, const Norm& norm, int rows, int width) = 0;
  virtual void gate(const Gating& gating, Buffer& out, int rows, int width) = 0;
  virtual void copy(const Buffer& from, Buffer& to, size_t floats) = 0;
  // Multiplies by `factor`, and then applies a `cap` as attention does.
  virtual void scale(Buffer& values, size_t floats, float factor, float cap) = 0;
  // Moves the given rows, which ascend, to the front.
  virtual void keep_rows(Buffer& buffer, std::span<const int> rows, int width) = 0;
};

}  // namespace caravan
