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

TEST(HubName, IsNotConfusedWithAPath) {
  for (const char* name : {"org/repo", "Org-1/Llama-3.2_1B", "org/repo-GGUF:q4_k_m", "org/repo.gguf:F16"}) {
    EXPECT_TRUE(is_hub_name(name)) << name;
  }
  for (const char* name : {"", "repo", "/org/repo", "./repo", "../repo", "org/..", "org/", "a/b/c", "org/repo:",
                           "a--b/c", "models/llama.gguf", "my models/x", "llama3.2:1b", "https://huggingface.co/a/b"}) {
    EXPECT_FALSE(is_hub_name(name)) << name;
  }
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

TEST(MeansGguf, PrefersSafetensorsUnlessATypeIsNamed) {
  const Listing both = listing({"model.safetensors", "m-Q4_K_M.gguf"});
  EXPECT_FALSE(means_gguf({"o/r", ""}, both));
  EXPECT_TRUE(means_gguf({"o/r", "Q4_K_M"}, both));
  EXPECT_TRUE(means_gguf({"o/r", ""}, listing({"config.json", "m-Q4_K_M.gguf"})));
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
