#include "hub/hub.h"

#include "base/scratch.h"
#include "hub/http.h"
#include "hub/progress.h"
#include "hub/selection.h"

namespace caravan {
namespace {

using testing::ElementsAre;

Listing listing(const std::vector<std::string>& paths) {
  Listing files;
  for (const std::string& path : paths) files[path] = {};
  return files;
}

Paths select_gguf(const HubName& name, const Listing& files) { return select_weights(Form::gguf, name, files, {}); }

// All that would be fetched, for a repository with no index.
Paths needed(const std::string& type, const Paths& paths) {
  const HubName name{"o/r", type};
  const Listing files = listing(paths);
  const Form form = choose_form(name, files, {});
  Paths chosen = select_weights(form, name, files, {});
  for (std::string& path : select_support(form, name, files)) chosen.push_back(std::move(path));
  return chosen;
}

TEST(SelectGguf, MatchesAWholeWordInEitherCase) {
  const Listing files = listing({"m-Q4_K_M.gguf", "m-Q4_K.gguf", "m.BF16.gguf", "m.f16.gguf", "mmproj-m-f16.gguf",
                                 "m-Q4_0.gguf", "m-Q4_0_4_4.gguf", "README.md"});
  EXPECT_THAT(select_gguf({"o/r", ""}, files), ElementsAre("m-Q4_K_M.gguf"));
  EXPECT_THAT(select_gguf({"o/r", "q4_k"}, files), ElementsAre("m-Q4_K.gguf"));
  EXPECT_THAT(select_gguf({"o/r", "F16"}, files), ElementsAre("m.f16.gguf"));
  EXPECT_THAT(select_gguf({"o/r", "Q4_0"}, files), ElementsAre("m-Q4_0.gguf"));
  EXPECT_ERROR(select_gguf({"o/r", "Q8_0"}, files), "one of Q4_0, Q4_0_4_4, Q4_K, Q4_K_M, BF16, f16");
}

TEST(SelectGguf, TakesEveryPartOfASplitSetUnlessItIsAlsoWhole) {
  Listing files = listing({"Q8_0/m-00001-of-00002.gguf", "Q8_0/m-00002-of-00002.gguf", "m-Q6_K-00001-of-00002.gguf"});
  EXPECT_THAT(select_gguf({"o/r", "Q8_0"}, files),
              ElementsAre("Q8_0/m-00001-of-00002.gguf", "Q8_0/m-00002-of-00002.gguf"));
  EXPECT_ERROR(select_gguf({"o/r", "Q6_K"}, files), "lacks the part m-Q6_K-00002-of-00002.gguf");
  files["m-Q6_K.gguf"] = {};
  EXPECT_THAT(select_gguf({"o/r", "Q6_K"}, files), ElementsAre("m-Q6_K.gguf"));
}

TEST(SelectGguf, NeverGuessesBetweenModels) {
  const Listing files = listing({"m-1b-Q8_0.gguf", "m-13b-Q8_0.gguf"});
  EXPECT_ERROR(select_gguf({"o/r", "Q8_0"}, files), "several GGUF files of type Q8_0");
  EXPECT_THAT(select_gguf({"o/r", "m-1b-Q8_0"}, files), ElementsAre("m-1b-Q8_0.gguf"));
  EXPECT_THAT(select_gguf({"o/r", ""}, listing({"only.gguf"})), ElementsAre("only.gguf"));
  EXPECT_ERROR(select_gguf({"o/r", "Q8_0"}, listing({"model.safetensors"})), "--quantize");
}

TEST(Selection, TakesOneFormOfTheWeights) {
  Paths files = {"config.json",         "params.json",         "tokenizer.model",   "m-Q4_K_M.gguf",
                 "consolidated.01.pth", "consolidated.00.pth", "pytorch_model.bin", "model.safetensors"};
  EXPECT_THAT(needed("Q4_K_M", files), ElementsAre("m-Q4_K_M.gguf"));
  EXPECT_THAT(needed("", files), ElementsAre("model.safetensors", "config.json", "tokenizer.model"));
  files.pop_back();
  EXPECT_THAT(needed("", files), ElementsAre("pytorch_model.bin", "config.json", "tokenizer.model"));
  files.pop_back();
  EXPECT_THAT(needed("", files),
              ElementsAre("consolidated.00.pth", "consolidated.01.pth", "params.json", "tokenizer.model"));
  files.resize(4);
  EXPECT_THAT(needed("", files), ElementsAre("m-Q4_K_M.gguf"));
}

TEST(Selection, TakesOneFormOfTheTokenizer) {
  Paths files = {"model.safetensors", "vocab.json", "merges.txt", "tokenizer.model", "tokenizer.json"};
  EXPECT_THAT(needed("", files), ElementsAre("model.safetensors", "tokenizer.json"));
  files.pop_back();
  EXPECT_THAT(needed("", files), ElementsAre("model.safetensors", "tokenizer.model"));
  files.pop_back();
  EXPECT_THAT(needed("", files), ElementsAre("model.safetensors", "vocab.json", "merges.txt"));
}

TEST(Selection, TakesACheckpointWithTheTokenizerBesideIt) {
  const Paths files = {"stories15M.bin", "stories15M.pt", "tokenizer.bin", "small/stories260K.bin", "small/tok512.bin"};
  EXPECT_THAT(needed("stories15m", files), ElementsAre("stories15M.bin", "tokenizer.bin"));
  EXPECT_THAT(needed("stories260K", files), ElementsAre("small/stories260K.bin", "small/tok512.bin"));
  EXPECT_ERROR(needed("", files), "checkpoints: stories260K, stories15M");
}

TEST(Selection, NamesWhatCannotRun) {
  EXPECT_ERROR(needed("", {"config.json", "llama-2-7b.ggmlv3.q4_0.bin"}), "old GGML files");
  EXPECT_ERROR(needed("", {"adapter_config.json", "adapter_model.bin"}), "a LoRA adapter");
  EXPECT_ERROR(needed("", {"config.json", "weights.npz"}), "MLX");
}

TEST(ProgressLine, GivesRateAndTimeLeftWithinTheWidth) {
  EXPECT_EQ(progress_line(1 << 30, 4ULL << 30, 32 << 20, 0), " 25%  1.00 GiB of 4.00 GiB  32.0 MiB/s  1 min 36 s left");
  EXPECT_THAT(progress_line(1 << 30, 4ULL << 30, 32 << 20, 80), testing::StartsWith("[=====               ]  25%"));
  for (int columns = 1; columns < 200; ++columns) {
    EXPECT_LT(std::ssize(progress_line(1023 << 20, 4ULL << 30, 1023 << 10, columns)), columns);
  }
}

TEST(EscapeUrlPath, KeepsSlashes) { EXPECT_EQ(escape_url_path("a b/é#?.gguf"), "a%20b/%C3%A9%23%3F.gguf"); }

}  // namespace
}  // namespace caravan
