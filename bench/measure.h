#pragma once

#include <string>

namespace caravan::bench {

// How fast some threads can read memory, and multiply bytes with the processor's widest instruction.
struct Limits {
  double bytes_per_second;
  double products_per_second;
};
Limits measure_limits(int threads);

// Prints tables of feed-forwards: in every weight type, and in the shapes of expert models.
void print_matrix_tables(int threads);

// Prints what the planner expects of a tensor split over 1 to 8 boards. Reads only the model's header.
void print_raspberry_pi_predictions(const std::string& model);

// Prints what masking and accepting a token costs under several schemas and grammars. Reads only the vocabulary.
void print_constraint_costs(const std::string& model);

// Prints what the entropy sampler adds to a step, with `depth` tokens in the cache. The samplers take turns.
void print_sampler_costs(const std::string& model, int depth);

}  // namespace caravan::bench
