#include "hub/names.h"

#include <gtest/gtest.h>
#include <rapidcheck/gtest.h>

#include "base/scratch.h"
#include "hub/aliases.h"

namespace caravan {
namespace {

std::string parsed(std::string_view name) {
  const auto hub_name = HubName::parse(name);
  return hub_name ? hub_name->text() : "";
}

std::string alias(std::string_view name) {
  const auto choice = find_alias(name);
  return choice ? choice->name() : "";
}

TEST(HubName, IsNotConfusedWithAPath) {
  for (const char* name : {"org/repo", "Org-1/Llama-3.2_1B", "org/repo-GGUF:q4_k_m", "org/repo.gguf:F16"}) {
    EXPECT_EQ(parsed(name), name);
  }
  for (const char* name : {"", "repo", "/org/repo", "./repo", "../repo", "org/..", "org/", "a/b/c",
                           "org/repo:", "a--b/c", "models/llama.gguf", "out/stories15M.bin", "my models/x",
                           "llama3.2:1b", "https://example.invalid/a/b", "hf.co/datasets/a/b", "hf.co/a/%2e%2e"}) {
    EXPECT_EQ(parsed(name), "") << name;
  }
}

TEST(HubName, IsReadFromAPastedAddress) {
  for (const char* name : {"hf.co/o/r", "hf.co/o/r:latest", "https://huggingface.co/o/r/", "hf://o/r",
                           "https://huggingface.co/o/r/tree/main?x=1", "huggingface.co/o/r/blob/main/config.json"}) {
    EXPECT_EQ(parsed(name), "o/r") << name;
  }
  EXPECT_EQ(parsed("hf.co/o/r:Q4_K_M"), "o/r:Q4_K_M");
  EXPECT_EQ(parsed("o/r:m-Q8_0.gguf"), "o/r:m-Q8_0");
  EXPECT_EQ(parsed("https://hf.co/o/r/resolve/main/a%20b/m-00002-of-00003.gguf?download=true"), "o/r:a b/m");
  EXPECT_ERROR(parsed("https://hf.co/o/r/tree/v2"), "the revision 'v2'");
}

TEST(Alias, HasManySpellings) {
  for (const char* name : {"llama3.2:1b", "llama3.2-1b", "llama-3.2-1b", "Meta-Llama-3.2-1B-Instruct"}) {
    EXPECT_EQ(alias(name), "llama3.2:1b") << name;
  }
  EXPECT_EQ(alias("llama3.1"), "llama3.1:8b");
  EXPECT_EQ(alias("llama3.1:latest"), "llama3.1:8b");
  EXPECT_EQ(alias("llama3.1:70b-instruct-q4_K_M"), "llama3.1:70b-q4_k_m");
  EXPECT_EQ(alias("llama3.1:8b-fp16"), "llama3.1:8b-f16");
  EXPECT_EQ(alias("qwen3:30b"), "qwen3:30b-a3b");
  EXPECT_EQ(alias("phi3:medium"), "phi3:14b");
  EXPECT_EQ(alias("Phi-4-mini"), "phi4-mini:3.8b");
  EXPECT_EQ(alias("deepseek-r1:7b-qwen-distill-q8_0"), "deepseek-r1:7b-q8_0");
}

TEST(Alias, NeverStandsForAnotherModel) {
  for (const char* name : {"", "qwen:34b", "llama3.2:1b-text-q4_0", "mistral:7b-instruct-v0.2", "llama3.2:8b",
                           "llama3.2:", "llama-3.2-1b-q4_k_m.gguf", "qwen3:4b-8b", "llama3.2-vision", "o/llama3.2"}) {
    EXPECT_EQ(alias(name), "") << name;
  }
}

TEST(Alias, EveryRowIsFoundByItsNameAndItsRepository) {
  for (const Alias& row : aliases()) {
    const AliasChoice choice{&row};
    EXPECT_EQ(find_alias(row.name()), choice) << row.name();
    EXPECT_EQ(alias_of(choice.hub_name()), choice) << row.name();
    EXPECT_EQ(parsed(row.repo), row.repo);
    EXPECT_FALSE(refusal_of(row.name())) << row.name();
    if (!row.original.empty()) {
      EXPECT_EQ(open_alias_for(row.original), row.name());
    }
  }
  EXPECT_EQ(open_alias_for("meta-llama/Meta-Llama-3.1-8B"), "llama3.1:8b");
  EXPECT_FALSE(open_alias_for("someone/Llama-3.1-8B"));
}

TEST(Alias, TheLargestThatFitComeFirst) {
  const std::vector<Alias> found = largest_aliases_within(3'000'000'000, 2);
  ASSERT_EQ(found.size(), 2);
  EXPECT_EQ(found[0].name(), "qwen3:4b");
  EXPECT_EQ(found[1].name(), "llama3.2:3b");
  EXPECT_TRUE(largest_aliases_within(1'000'000, 2).empty());
}

RC_GTEST_PROP(HubName, NeverLeavesTheCache, ()) {
  const auto piece = rc::gen::element<std::string>("hf.co/", "a", "b", "/", "..", ".", "%2F", "%2e", ":", "--", "?");
  std::string name;
  for (const std::string& part : *rc::gen::resize(8, rc::gen::container<std::vector<std::string>>(piece))) name += part;
  if (const auto found = HubName::parse(name)) {
    RC_ASSERT(stays_inside(found->repo));
    RC_ASSERT(std::ranges::count(found->repo, '/') == 1);
  }
}

}  // namespace
}  // namespace caravan
