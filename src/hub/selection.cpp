#include "hub/selection.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <array>
#include <set>

#include "base/encoding.h"
#include "base/error.h"
#include "base/json.h"
#include "base/split_name.h"

namespace caravan {
namespace {

constexpr size_t kMostChoicesShown = 40;

struct FolderForm {
  Form form;
  const char* single;  // the weights in one file, or Meta's first
  const char* index;   // of the shards; Meta has none, but another name for a lone file
  const char* prefix;  // of every weight file's name
  const char* suffix;

  const char* entry(const Listing& files) const { return files.contains(single) ? single : index; }
  bool owns(const std::string& path) const {
    return path.starts_with(prefix) && path.ends_with(suffix) && path.find('/') == std::string::npos;
  }
};

// Best first.
constexpr FolderForm kFolderForms[] = {
    {Form::safetensors, "model.safetensors", "model.safetensors.index.json", "", ".safetensors"},
    {Form::pytorch, "pytorch_model.bin", "pytorch_model.bin.index.json", "pytorch_model", ".bin"},
    {Form::meta, "consolidated.00.pth", "consolidated.pth", "consolidated", ".pth"},
};

// A part of a file's name, and what the file then is.
constexpr std::pair<const char*, const char*> kForeignFiles[] = {
    {".pte", "ExecuTorch programs"},      {".onnx", "ONNX files"},     {".npz", "MLX weights"},
    {"adapter_model.", "a LoRA adapter"}, {"ggml", "old GGML files"},  {".h5", "TensorFlow weights"},
    {".msgpack", "Flax weights"},         {".tflite", "LiteRT files"}, {".llamafile", "llamafile programs"},
};

bool has_part(const std::string& path, const char* part) { return to_lower(path).find(part) != std::string::npos; }

// llama2.c's checkpoints have no suffix of their own, so they are the .bin files that are nothing else.
bool is_checkpoint(const std::string& path, const Listing& files) {
  const std::string file = Path(path).filename().string();
  const auto starts = [&](const char* prefix) { return file.starts_with(prefix); };
  return file.ends_with(".bin") && !files.contains("config.json") && !has_part(file, "ggml") &&
         !has_part(file, "_model") && !std::ranges::any_of(std::array{"tok", "training_args", "optimizer"}, starts);
}

// A model's stem, to the path of one of its files.
using FileModels = std::map<std::string, std::string>;

// The GGUF models or, where there are none, the checkpoints.
FileModels file_models(const Listing& files) {
  FileModels ggufs;
  FileModels checkpoints;
  for (const auto& [path, file] : files) {
    // Some repositories hold a model both split and whole. The whole one sorts last, and wins.
    if (is_gguf_model(path)) ggufs[model_stem(path)] = path;
    if (is_checkpoint(path, files)) checkpoints[model_stem(path)] = path;
  }
  return ggufs.empty() ? checkpoints : ggufs;
}

// Q4_K is not a type of "m-Q4_K_M", nor F16 of "m-BF16".
bool has_type(const std::string& stem, const std::string& type) {
  const std::string framed = "/" + to_lower(stem) + "/";
  const std::string word = to_lower(type);
  for (size_t at = framed.find(word, 1); at != std::string::npos; at = framed.find(word, at + 1)) {
    if (std::string_view("/-._").find(framed[at - 1]) != std::string_view::npos &&
        std::string_view("/-.").find(framed[at + word.size()]) != std::string_view::npos) {
      return true;
    }
  }
  return false;
}

FileModels with_type(const FileModels& models, const std::string& type) {
  FileModels matches;
  for (const auto& model : models) {
    if (to_lower(model.first) == to_lower(type)) return {model};
    if (has_type(model.first, type)) matches.insert(model);
  }
  return matches;
}

std::string shortest_type_among(const std::string& stem, const FileModels& models) {
  const std::string word = stem.substr(stem.find_last_of("/-.") + 1);
  return !word.empty() && with_type(models, word).size() == 1 ? word : stem;
}

std::string choices(const FileModels& shown, const FileModels& all) {
  std::string list;
  size_t count = 0;
  for (const auto& model : shown) {
    if (++count > kMostChoicesShown) return list + ", ...";
    list += (list.empty() ? "" : ", ") + printable(shortest_type_among(model.first, all));
  }
  return list;
}

FileModels::value_type select_file(const HubName& name, const Listing& files) {
  const FileModels models = file_models(files);
  if (models.empty()) {
    fail("{0} has no GGUF files, so :{1} selects nothing; use {0} alone, and --quantize to choose a type", name.repo,
         name.type);
  }
  const std::string type = name.type.empty() ? kDefaultGgufType : name.type;
  const FileModels matches = name.type.empty() && models.size() == 1 ? models : with_type(models, type);
  if (matches.size() == 1) return *matches.begin();
  if (!is_gguf_model(models.begin()->second)) {
    fail("write {}:NAME with one of that repository's checkpoints: {}", name.repo, choices(models, models));
  }
  fail("{0} has {1} of type {2}; write {0}:TYPE with one of {3}", name.repo,
       matches.empty() ? "no GGUF file" : "several GGUF files", printable(type),
       choices(matches.empty() ? models : matches, models));
}

Paths all_parts(const std::string& path, const Listing& files) {
  const auto split = SplitName::parse(path);
  if (!split) return {path};
  Paths parts;
  for (int number = 1; number <= split->count; ++number) {
    parts.push_back(split->part(number));
    if (!files.contains(parts.back())) fail("the repository lacks the part {}", printable(parts.back()));
  }
  return parts;
}

// Only the index says which files are shards: repositories also hold the same weights in other layouts.
Paths shards_in(const std::string& index_name, const Listing& files, const Path& snapshot) {
  const Json index = read_json_file(snapshot / index_name);
  const auto weight_map = index.find("weight_map");
  if (weight_map == index.end() || weight_map->empty()) {
    fail("{} is damaged: it has no weight_map", (snapshot / index_name).string());
  }
  std::set<std::string> shards;
  for (const Json& shard : *weight_map) {
    if (!shard.is_string() || !files.contains(shard.get<std::string>())) {
      fail("{} names the shard {}, which the repository lacks", index_name, printable(dump_json(shard)));
    }
    shards.insert(shard.get<std::string>());
  }
  return {shards.begin(), shards.end()};
}

Paths files_of(const FolderForm& form, const Listing& files) {
  Paths paths;
  for (const auto& [path, file] : files) {
    if (form.owns(path)) paths.push_back(path);
  }
  return paths;
}

const FolderForm& folder_form(Form form) { return *std::ranges::find(kFolderForms, form, &FolderForm::form); }

[[noreturn]] void fail_without_weights(const HubName& name, const Listing& files) {
  std::string held = "no weights in a form that Caravan reads";
  for (const auto& [part, kind] : kForeignFiles) {
    const auto is_one = [&, part = part](const auto& entry) { return has_part(entry.first, part); };
    if (!std::ranges::any_of(files, is_one)) continue;
    held = fmt::format("{}, which Caravan does not run", kind);
    break;
  }
  fail("{} holds {}. Use the original model's repository (safetensors or PyTorch files), or a GGUF conversion of it.",
       name.repo, held);
}

Paths checkpoint_tokenizer(const std::string& checkpoint, const Listing& files) {
  const std::string folder = checkpoint.substr(0, checkpoint.rfind('/') + 1);
  for (const char* file : {"tokenizer.bin", "tokenizer.model"}) {
    if (files.contains(folder + file)) return {folder + file};
  }
  // llama2.c names a tokenizer that it trained by its size: tok512.bin.
  const auto trained = files.lower_bound(folder + "tok");
  return trained != files.end() && trained->first.starts_with(folder + "tok") ? Paths{trained->first} : Paths{};
}

}  // namespace

Form choose_form(const HubName& name, const Listing& files, const Listing& present) {
  Form best = Form::none;
  for (const FolderForm& form : kFolderForms) {
    if (!name.type.empty() || !files.contains(form.entry(files))) continue;
    if (form.form == Form::meta && !files.contains("params.json")) continue;
    const bool is_begun = best == Form::none ? present.contains(form.entry(files)) : !files_of(form, present).empty();
    if (is_begun) return form.form;
    if (best == Form::none) best = form.form;
  }
  if (best != Form::none) return best;
  const FileModels models = file_models(files);
  if (models.empty()) return name.type.empty() ? Form::none : Form::gguf;
  return is_gguf_model(models.begin()->second) ? Form::gguf : Form::checkpoint;
}

Paths select_support(Form form, const HubName& name, const Listing& files) {
  if (form == Form::gguf) return {};
  if (form == Form::checkpoint) return checkpoint_tokenizer(select_file(name, files).second, files);
  Paths paths;
  const auto add = [&](const char* path) {
    if (files.contains(path)) paths.emplace_back(path);
    return files.contains(path);
  };
  if (form == Form::meta) {
    add("params.json");
    if (!add("tokenizer.model")) add("tokenizer.json");
    return paths;
  }
  for (const char* path : {"config.json", "generation_config.json", "tokenizer_config.json", "special_tokens_map.json",
                           "chat_template.jinja", "chat_template.json", "additional_chat_templates/tool_use.jinja"}) {
    add(path);
  }
  // sentence-transformers' files say how an embedding is made.
  if (add("modules.json")) {
    add("sentence_bert_config.json");
    for (const auto& [path, file] : files) {
      if (path.ends_with("Pooling/config.json")) paths.push_back(path);
    }
  }
  if (!add("tokenizer.json")) {
    add("added_tokens.json");
    if (!add("tokenizer.model") && add("vocab.json")) add("merges.txt");
  }
  if (form != Form::none && !files.contains(folder_form(form).single)) add(folder_form(form).index);
  return paths;
}

Paths select_weights(Form form, const HubName& name, const Listing& files, const Path& snapshot) {
  if (form == Form::none) fail_without_weights(name, files);
  if (is_file_form(form)) return all_parts(select_file(name, files).second, files);
  const FolderForm& folder = folder_form(form);
  if (form == Form::meta) return files_of(folder, files);
  return files.contains(folder.single) ? Paths{folder.single} : shards_in(folder.index, files, snapshot);
}

std::map<std::string, Paths> weights_by_model(const Listing& files) {
  std::map<std::string, Paths> models;
  for (const auto& entry : files) {
    const std::string& path = entry.first;
    if (std::ranges::any_of(kFolderForms, [&](const FolderForm& form) { return form.owns(path); })) {
      models[""].push_back(path);
    } else if (is_gguf_model(path) || is_checkpoint(path, files)) {
      models[model_stem(path)].push_back(path);
    }
  }
  return models;
}

std::string select_stem(const HubName& name, const Listing& files) { return select_file(name, files).first; }

std::string shortest_type(const std::string& stem, const Listing& files) {
  return shortest_type_among(stem, file_models(files));
}

bool is_gguf_model(const std::string& path) {
  return to_lower(path).ends_with(".gguf") && !has_part(path, "mmproj") && !has_part(path, "imatrix.gguf");
}

bool looks_like_weights(const std::string& path) {
  const auto holds = [&](const char* part) { return has_part(path, part); };
  if (path.ends_with(".json") || holds("training_args") || Path(path).filename().string().starts_with("tok")) {
    return false;
  }
  return std::ranges::any_of(std::array{".gguf", ".safetensors", ".bin", ".pt", ".ckpt", ".ot"}, holds) ||
         std::ranges::any_of(kForeignFiles, holds, &std::pair<const char*, const char*>::first);
}

}  // namespace caravan
