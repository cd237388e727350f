#include "runtime/model_files.h"

#include <nlohmann/json.hpp>

#include "base/scratch.h"
#include "model/families.h"

namespace caravan {
namespace {

constexpr const char* kConfig = R"({"model_type": "llama", "hidden_size": 64, "intermediate_size": 96, "vocab_size": 99,
  "num_hidden_layers": 2, "num_attention_heads": 4, "torch_dtype": "float16"})";

class Layouts : public testing::Test {
 protected:
  ModelFiles files() const { return {scratch_.path().string(), true}; }

  std::optional<std::string> licence_in(const std::string& card) const {
    scratch_.write("README.md", card);
    return files().licence();
  }

  Scratch scratch_;
};

TEST_F(Layouts, AConfigAloneGivesAnOutline) {
  scratch_.write("config.json", kConfig);
  scratch_.write("model.safetensors.index.json", R"({"weight_map": {"a": "model-1-of-2.safetensors"}})");
  const TensorInfo info = files().outline().second.at("blk.1.ffn_down.weight");
  EXPECT_EQ(info.type, WeightType::f16);
  EXPECT_THAT(info.shape, testing::ElementsAre(64, 96));
  EXPECT_ERROR(files().open(), "model-1-of-2.safetensors is missing");
}

TEST_F(Layouts, TheHeaderOfAnExportGivesAnOutline) {
  const int32_t stories15m[] = {288, 768, 6, 6, 6, 32000, 256};
  scratch_.write("stories15M.bin", {reinterpret_cast<const char*>(stories15m), sizeof(stories15m)});
  const auto [spec, tensors] = files().outline();
  int64_t parameters = 0;
  for (const auto& [name, info] : tensors) parameters += info.rows() * info.columns();
  EXPECT_EQ(parameters, 15'191'712);
  EXPECT_EQ(spec.trained_context, 256);
  EXPECT_ERROR(files().open(), "is cut off");
}

// Each model's params.json, against the figures in the config.json of its Hugging Face version.
TEST_F(Layouts, ParamsAloneGiveWhatTheConfigStates) {
  struct Model {
    std::string params;
    int channels;
    int context;
    int rope_factor;
    bool tied;
  };
  const std::string llama3 = R"("n_kv_heads": 8, "vocab_size": 128256, "norm_eps": 1e-05, "rope_theta": 500000.0, )";
  const std::string scaled = llama3 + R"("use_scaled_rope": true, )";
  const std::string seven = R"("dim": 4096, "n_layers": 32, "n_heads": 32, )";
  const Model models[] = {
      {seven + R"("multiple_of": 256, "norm_eps": 1e-06, "vocab_size": -1)", 11008, 2048, 0, false},
      {seven + R"("multiple_of": 256, "norm_eps": 1e-05, "vocab_size": -1)", 11008, 4096, 0, false},
      {seven + R"("multiple_of": 256, "ffn_dim_multiplier": 1.0, "rope_theta": 1000000)", 11008, 16384, 0, false},
      {llama3 + seven + R"("multiple_of": 1024, "ffn_dim_multiplier": 1.3)", 14336, 8192, 0, false},
      {scaled + seven + R"("multiple_of": 1024, "ffn_dim_multiplier": 1.3)", 14336, 131072, 8, false},
      {scaled + R"("dim": 8192, "n_layers": 80, "n_heads": 64, "multiple_of": 4096, "ffn_dim_multiplier": 1.3)", 28672,
       131072, 8, false},
      {scaled + R"("dim": 2048, "n_layers": 16, "n_heads": 32, "multiple_of": 256, "ffn_dim_multiplier": 1.5)", 8192,
       131072, 32, true},
      {scaled + R"("dim": 3072, "n_layers": 28, "n_heads": 24, "multiple_of": 256, "ffn_dim_multiplier": 1.0)", 8192,
       131072, 32, true},
  };
  for (const Model& model : models) {
    SCOPED_TRACE(model.params);
    scratch_.write("params.json", "{" + model.params + "}");
    const ModelSpec spec = files().outline().first;
    EXPECT_EQ(spec.layers.back().channels, model.channels);
    EXPECT_EQ(spec.trained_context, model.context);
    EXPECT_EQ(spec.tied_output, model.tied);
    if (model.rope_factor == 0) continue;
    Json config = parse_json(kConfig, "");
    config["head_dim"] = spec.layers.back().head_size;
    config["rope_theta"] = 500000;
    config["rope_scaling"] = {{"rope_type", "llama3"},
                              {"factor", model.rope_factor},
                              {"low_freq_factor", 1},
                              {"high_freq_factor", 4},
                              {"original_max_position_embeddings", 8192}};
    EXPECT_EQ(spec.ropes.front().divisors, spec_from_config(config).ropes.front().divisors);
  }
  EXPECT_ERROR(files().open(), "no weights");
}

TEST_F(Layouts, SaysWhatAFolderLacks) {
  EXPECT_ERROR(files().open(), "no config.json");
  scratch_.write("config.json", kConfig);
  EXPECT_ERROR(files().open(), "holds no weights");
  scratch_.write("model-00001-of-00002.safetensors", "x");
  EXPECT_ERROR(files().open(), "not their index");
}

TEST_F(Layouts, TheLicenceComesFromTheCardsFrontMatter) {
  EXPECT_EQ(files().licence(), std::nullopt);
  EXPECT_EQ(licence_in("\xef\xbb\xbf---\r\ntags:\r\n- x\r\nlicense: \"apache-2.0\" # open\r\n---\r\n"), "apache-2.0");
  EXPECT_EQ(licence_in("---\nlicense:\n  - mit\n---\n"), "mit");
  EXPECT_EQ(licence_in("---\nlicense_name: qwen\nlicense: other\n---\n"), "qwen");
  EXPECT_EQ(files().text_keys().text("general.license"), "qwen");
  EXPECT_EQ(files().text_keys().text("general.name"), scratch_.path().filename().string());
  EXPECT_EQ(licence_in("---\ntags: []\n---\nlicense: mit\n"), std::nullopt);
}

}  // namespace
}  // namespace caravan
