#pragma once

#include <map>
#include <string>
#include <vector>

#include "base/file.h"
#include "hub/names.h"
#include "hub/revision.h"

// Which of a repository's files a name means. Repositories often hold the same weights in several forms.

namespace caravan {

using Paths = std::vector<std::string>;

enum class Form { none, safetensors, pytorch, meta, gguf, checkpoint };

// The other forms are folders.
inline bool is_file_form(Form form) { return form == Form::gguf || form == Form::checkpoint; }

// Of a folder's forms, one that the snapshot has begun to hold (`present`) beats a better one that it has not.
Form choose_form(const HubName& name, const Listing& files, const Listing& present);

// The configs, the tokenizer, the chat template and the index of the shards, where they exist.
Paths select_support(Form form, const HubName& name, const Listing& files);

// `snapshot` already holds the support files. For a GGUF model, the file of the name's type or all its parts; with no
// type, the Q4_K_M or the only one. Throws, saying what the repository holds instead, if the form is none.
Paths select_weights(Form form, const HubName& name, const Listing& files, const Path& snapshot);

// The weight files of each model, even of one that lacks some, by the model's stem. A folder's stem is empty, and it
// has the files of all its forms.
std::map<std::string, Paths> weights_by_model(const Listing& files);
// The stem of the one file model that `name` means among `files`.
std::string select_stem(const HubName& name, const Listing& files);
// What to write after the colon for it: its last word where that is enough, and else the whole stem.
std::string shortest_type(const std::string& stem, const Listing& files);

// Vision encoders and importance matrices are GGUF files too.
bool is_gguf_model(const std::string& path);
// Whether some program would load this file as weights.
bool looks_like_weights(const std::string& path);

}  // namespace caravan
