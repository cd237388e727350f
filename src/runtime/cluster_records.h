#pragma once

// What a root remembers of its cluster, under caravan_home(). Only conveniences depend on it, so a record that cannot
// be read or written is passed over.

#include <span>
#include <string>
#include <vector>

#include "base/network.h"
#include "runtime/placement.h"

namespace caravan {

// The latest first.
std::vector<Address> remembered_workers();
void remember_workers(std::span<const std::string> addresses);

// Sets each node's weight. A measurement wavers, and new shares cost a transfer and round differently, so the weights
// of the last start stand while they are near enough.
void set_steady_weights(std::span<Node> nodes, const Sample& sample);

// Saves the root from reading the workers' slices at every start. `source` changes whenever the weights do.
HashMemory remembered_hashes(const std::string& source, bool is_trusted);

}  // namespace caravan
