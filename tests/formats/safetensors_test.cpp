#include "formats/folder_weights.h"

#include "formats/samples.h"

namespace caravan {
namespace {

using testing::ElementsAre;

constexpr const char* kHeader =
    R"({"__metadata__":{"format":"pt"},"w":{"dtype":"BF16","shape":[3,2],"data_offsets":[4,16]},)"
    R"("s":{"dtype":"F32","shape":[],"data_offsets":[0,4]},"none":{"dtype":"F16","shape":[0,4],"data_offsets":[4,4]}} )";

std::string one_tensor(const std::string& name, const std::string& dtype = "F32", const std::string& shape = "[1]") {
  return with_length(fmt::format(R"({{"{}":{{"dtype":"{}","shape":{},"data_offsets":[0,4]}}}})", name, dtype, shape)) +
         (name + "...").substr(0, 4);
}

class Safetensors : public testing::Test {
 protected:
  std::unique_ptr<TensorSource> open(const std::string& bytes) const {
    scratch_.write("model.safetensors", bytes);
    return open_weights(*find_weights(scratch_.path()));
  }
  std::unique_ptr<TensorSource> open_index(const std::string& weight_map) const {
    scratch_.write("model.safetensors.index.json", R"({"weight_map":)" + weight_map + "}");
    return open_weights(*find_weights(scratch_.path()));
  }

  Scratch scratch_;
  std::string valid_ = with_length(kHeader) + counting_bytes(16);
};

TEST_F(Safetensors, ReadsRows) {
  const auto source = open(valid_);
  EXPECT_EQ(source->tensors().size(), 3U);
  EXPECT_EQ(source->tensors().at("w").type, WeightType::bf16);
  EXPECT_THAT(source->tensors().at("w").shape, ElementsAre(3, 2));
  EXPECT_EQ(read_bytes(*source, "w", 1, 8), counting_bytes(16).substr(8));
  EXPECT_EQ(read_bytes(*source, "s", 0, 4), counting_bytes(4));
}

TEST_F(Safetensors, NamesWhatAWrongFileIs) {
  for (const auto& wrong : wrong_files()) EXPECT_ERROR(open(wrong.first), wrong.second);
  EXPECT_ERROR(open("GGUF" + counting_bytes(40)), "is a GGUF file");
}

TEST_F(Safetensors, AFileCutAnywhereSaysSo) {
  for (size_t size = 1; size < valid_.size(); ++size) EXPECT_ERROR(open(valid_.substr(0, size)), "is cut off") << size;
}

TEST_F(Safetensors, RefusesBadTensors) {
  EXPECT_ERROR(open(one_tensor("a", "F32", "[2]")), "does not match");
  EXPECT_ERROR(open(one_tensor("a", "F32", "[4611686018427387905]")), "impossible shape");
  EXPECT_ERROR(open(one_tensor("a", "F32", "[-1,-1]")), "lacks a valid");
  EXPECT_ERROR(open(with_length(R"({"a":7})")), "lacks a valid");
  EXPECT_ERROR(open(with_length(R"({"a")")), "is not valid JSON");
}

TEST_F(Safetensors, ATensorOfAnotherTypeIsListedAndFailsOnlyWhenRead) {
  const auto source = open(one_tensor("q", "F8_E4M3", "[4]"));
  EXPECT_THAT(source->tensors().at("q").shape, ElementsAre(4));
  EXPECT_ERROR(read_bytes(*source, "q", 0, 16), "tensor 'q' has type F8_E4M3");
  EXPECT_ERROR(open(one_tensor("q", "I8", "[1000000]")), "too small for tensor 'q'");
}

TEST_F(Safetensors, ReadsTheShardsThatTheIndexNames) {
  scratch_.write("one.safetensors", one_tensor("a"));
  scratch_.write("two.safetensors", one_tensor("b"));
  scratch_.write("consolidated.safetensors", "not read");
  const auto source = open_index(R"({"a":"one.safetensors","b":"two.safetensors"})");
  EXPECT_EQ(read_bytes(*source, "a", 0, 4), "a...");
  EXPECT_EQ(read_bytes(*source, "b", 0, 4), "b...");
}

TEST_F(Safetensors, RefusesABadIndex) {
  const Path shard = scratch_.write("one.safetensors", one_tensor("a"));
  EXPECT_ERROR(open_index(R"({"a":"one.safetensors","b":"two.safetensors"})"), "two.safetensors is missing");
  EXPECT_ERROR(open_index(R"({"b":"one.safetensors"})"), "puts tensor 'b' in one.safetensors, which does not hold it");
  EXPECT_ERROR(open_index("[]"), "no weight_map");
  EXPECT_ERROR(open_index(R"({"a":1})"), "not a file inside");
  for (const Path& outside : {shard, ".." / scratch_.path().filename() / "one.safetensors"}) {
    EXPECT_ERROR(open_index(R"({"a":")" + outside.string() + R"("})"), "not a file inside");
  }
}

TEST_F(Safetensors, DamageGivesAnErrorOrAReadableFile) {
  EXPECT_TRUE(rc::check([&] {
    for (int round = 0; round < 20; ++round) {
      const std::string bytes = damaged(valid_, valid_.size() - 16);
      std::unique_ptr<TensorSource> source;
      if (error_of([&] { source = open(bytes); }).empty()) assert_readable(*source, bytes.size());
    }
  }));
}

}  // namespace
}  // namespace caravan
