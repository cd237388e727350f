#include "formats/gguf.h"

#include "formats/samples.h"

namespace caravan {
namespace {

using testing::ElementsAre;

enum : uint32_t { kU8, kI8, kU16, kI16, kU32, kI32, kF32, kBool, kString, kArray, kU64, kI64, kF64 };
enum : uint32_t { kTensorF32 = 0, kTensorQ8 = 8, kTensorIq2Xxs = 16 };

// Writes whatever it is given, valid or not.
struct Sample {
  uint32_t version = 3;
  size_t alignment = 32;
  std::vector<std::string> keys;
  std::vector<std::string> tensors;
  std::string data;

  Sample& key(const std::string& name, uint32_t type, const std::string& value) {
    keys.push_back(with_length(name) + bytes_of(type) + value);
    return *this;
  }
  Sample& list(const std::string& name, uint32_t type, uint64_t count, const std::string& items) {
    return key(name, kArray, bytes_of(type) + bytes_of(count) + items);
  }
  Sample& tensor(const std::string& name, const std::vector<int64_t>& innermost_first, uint32_t type, uint64_t offset) {
    std::string entry = with_length(name) + bytes_of<uint32_t>(innermost_first.size());
    for (const int64_t length : innermost_first) entry += bytes_of(length);
    tensors.push_back(entry + bytes_of(type) + bytes_of(offset));
    return *this;
  }
  std::string bytes() const {
    std::string all = "GGUF" + bytes_of(version) + bytes_of<uint64_t>(tensors.size()) + bytes_of<uint64_t>(keys.size());
    for (const std::string& entry : keys) all += entry;
    for (const std::string& entry : tensors) all += entry;
    all.resize((all.size() + alignment - 1) / alignment * alignment);
    return all + data;
  }
};

Sample valid_sample() {
  Sample sample{.data = counting_bytes(32 + 68)};
  sample.key("name", kString, with_length("tiny")).key("layers", kU32, bytes_of<uint32_t>(4'000'000'000));
  sample.key("shift", kI8, "\xfe").key("theta", kF32, bytes_of(0.5F)).key("tied", kBool, "\1");
  sample.list("tokens", kString, 2, with_length("a") + with_length(""));
  sample.list("scores", kF64, 1, bytes_of(-2.0)).list("kinds", kI16, 2, bytes_of<int16_t>(-1) + bytes_of<int16_t>(7));
  return sample.tensor("norm", {3}, kTensorF32, 0).tensor("matrix", {32, 2}, kTensorQ8, 32);
}

class Gguf : public testing::Test {
 protected:
  GgufFile open(const std::string& bytes) const { return open_gguf(scratch_.write("m.gguf", bytes)); }
  GgufFile open(const Sample& sample) const { return open(sample.bytes()); }

  Path write_part(int index, const std::string& tensor) const {
    Sample part{.data = bytes_of(static_cast<float>(index))};
    part.key("split.no", kU16, bytes_of<uint16_t>(index)).key("split.count", kU16, bytes_of<uint16_t>(3));
    part.key("split.tensors.count", kI32, bytes_of<int32_t>(3));
    if (index == 0) part.key("name", kString, with_length("split"));
    if (!tensor.empty()) part.tensor(tensor, {1}, kTensorF32, 0);
    return scratch_.write(fmt::format("m-{:05}-of-00003.gguf", index + 1), part.bytes());
  }

  Scratch scratch_;
};

TEST_F(Gguf, ReadsEveryKindOfKey) {
  const Metadata metadata = open(valid_sample()).metadata;
  EXPECT_EQ(metadata.text("name"), "tiny");
  EXPECT_EQ(metadata.integer("layers"), 4'000'000'000);
  EXPECT_EQ(metadata.real("shift"), -2.0);
  EXPECT_EQ(metadata.real("theta"), 0.5);
  EXPECT_EQ(metadata.boolean("tied"), true);
  EXPECT_THAT(*metadata.texts("tokens"), ElementsAre("a", ""));
  EXPECT_THAT(*metadata.reals("scores"), ElementsAre(-2.0));
  EXPECT_THAT(*metadata.integers("kinds"), ElementsAre(-1, 7));
  EXPECT_EQ(metadata.integer("absent"), std::nullopt);
  EXPECT_ERROR(metadata.integer("name"), "key name holds a string, where an integer is needed");
}

TEST_F(Gguf, ReadsRowsInBothVersionsAndAnyAlignment) {
  Sample other = valid_sample().key("general.alignment", kU32, bytes_of<uint32_t>(8));
  other.version = 2;
  other.alignment = 8;
  for (const Sample& sample : {valid_sample(), other}) {
    const auto source = open(sample).source;
    EXPECT_THAT(source->tensors().at("matrix").shape, ElementsAre(2, 32));
    EXPECT_EQ(source->tensors().at("matrix").type, WeightType::q8_0);
    EXPECT_EQ(read_bytes(*source, "matrix", 1, 34), sample.data.substr(66));
    EXPECT_ERROR(read_bytes(*source, "matrix", 1, 68), "has 2 rows of 34 bytes");
    EXPECT_ERROR(read_bytes(*source, "absent", 0, 4), "no tensor 'absent'");
  }
}

TEST_F(Gguf, ReadsAcrossTheBuffersEdge) {
  std::vector<std::string> tokens{std::string(200'000, 'x')};
  while (tokens.size() < 30'000) tokens.push_back(std::to_string(tokens.size()));
  std::string items;
  for (const std::string& token : tokens) items += with_length(token);
  EXPECT_TRUE(*open(Sample().list("tokens", kString, tokens.size(), items)).metadata.texts("tokens") == tokens);
}

TEST_F(Gguf, NamesWhatAWrongFileIs) {
  for (const auto& wrong : wrong_files()) EXPECT_ERROR(open(wrong.first), wrong.second);
  EXPECT_ERROR(open(with_length("{}")), "is a safetensors file");
  EXPECT_ERROR(open(Sample{.version = 1}), "GGUF version 1");
  EXPECT_ERROR(open(Sample{.version = 4}), "GGUF version 4");
  EXPECT_ERROR(open(Sample{.version = 0x03000000}), "big-endian");
}

TEST_F(Gguf, AFileCutAnywhereSaysSo) {
  const std::string whole = valid_sample().bytes();
  for (size_t size = 1; size < whole.size(); ++size) EXPECT_ERROR(open(whole.substr(0, size)), "is cut off") << size;
}

TEST_F(Gguf, RefusesBadKeys) {
  EXPECT_ERROR(open(valid_sample().key("tied", kBool, "\1")), "'tied' appears twice");
  EXPECT_ERROR(open(valid_sample().key("k", 13, "")), "'k' has unknown type 13");
  EXPECT_ERROR(open(valid_sample().list("k", kArray, 1, "")), "list of lists");
  EXPECT_ERROR(open(valid_sample().list("k", kU64, uint64_t{1} << 61, "")), "claims a length");
  EXPECT_ERROR(open(valid_sample().key("general.alignment", kU32, bytes_of<uint32_t>(0))), "not a power of two");
}

TEST_F(Gguf, ACountThatFitsTheFileButNotMemoryIsRefused) {
  const Path path = scratch_.write("m.gguf", Sample().list("k", kU8, 200'000'000, "").bytes());
  std::filesystem::resize_file(path, 300'000'000);
  EXPECT_ERROR(open_gguf(path), "limit of 128 MiB");
}

TEST_F(Gguf, RefusesBadTensors) {
  const auto open_with = [&](const char* name, const std::vector<int64_t>& shape, uint32_t type, uint64_t offset) {
    Sample sample = valid_sample().tensor(name, shape, type, offset);
    sample.data.resize(256);
    open(sample);
  };
  EXPECT_NO_THROW(open_with("t", {32}, kTensorF32, 128));
  EXPECT_ERROR(open_with("t", {33}, kTensorF32, 128), "4 B of that is missing");
  EXPECT_ERROR(open_with("t", {256}, kTensorIq2Xxs, 128), "tensor 't' has type IQ2_XXS");
  EXPECT_ERROR(open_with("t", {1}, 999, 128), "type number 999");
  EXPECT_ERROR(open_with("t", {1}, kTensorF32, 132), "not aligned");
  EXPECT_ERROR(open_with("t", {1}, kTensorF32, 64), "overlaps");
  EXPECT_ERROR(open_with("t", {8}, kTensorF32, UINT64_MAX - 31), "impossible offset");
  EXPECT_ERROR(open_with("t", {int64_t{1} << 32, int64_t{1} << 32}, kTensorF32, 128), "impossible shape");
  EXPECT_ERROR(open_with("t", {-1}, kTensorF32, 128), "impossible shape");
  EXPECT_ERROR(open_with("t", {1, 1, 1, 1, 1}, kTensorF32, 128), "5 axes");
  EXPECT_ERROR(open_with("t", {48}, kTensorQ8, 128), "blocks of 32");
  EXPECT_ERROR(open_with("norm", {1}, kTensorF32, 128), "two tensors named 'norm'");
}

TEST_F(Gguf, TheKeysCanBeReadWhateverTheTensors) {
  const Path path = scratch_.write("m.gguf", valid_sample().tensor("t", {256}, kTensorIq2Xxs, 4096).bytes());
  EXPECT_EQ(read_gguf_metadata(path).text("name"), "tiny");
}

TEST_F(Gguf, ASplitSetLoadsFromAnyPart) {
  for (const Path& path : {write_part(0, "a"), write_part(1, "b"), write_part(2, "c")}) {
    const GgufFile file = open_gguf(path);
    EXPECT_EQ(file.metadata.text("name"), "split");
    EXPECT_EQ(read_gguf_metadata(path).text("name"), "split");
    EXPECT_EQ(read_bytes(*file.source, "b", 0, 4), bytes_of(1.0F));
    EXPECT_EQ(read_bytes(*file.source, "c", 0, 4), bytes_of(2.0F));
  }
}

TEST_F(Gguf, ABrokenSplitSetIsExplained) {
  const Path first = write_part(0, "a");
  write_part(2, "c");
  EXPECT_ERROR(open_gguf(first), "part 2 of 3 is missing: " + (scratch_.path() / "m-00002-of-00003.gguf").string());
  write_part(1, "");
  EXPECT_ERROR(open_gguf(first), "2 tensors instead of 3");
  write_part(1, "a");
  EXPECT_ERROR(open_gguf(first), "two tensors named 'a'");
  EXPECT_ERROR(open(read_file(first, 1000)), "is one of 3 parts, but its name does not match");
}

TEST_F(Gguf, DamageGivesAnErrorOrAReadableFile) {
  const Sample sample = valid_sample();
  EXPECT_TRUE(rc::check([&] {
    for (int round = 0; round < 20; ++round) {
      const std::string bytes = damaged(sample.bytes(), sample.bytes().size() - sample.data.size());
      GgufFile file;
      if (error_of([&] { file = open(bytes); }).empty()) assert_readable(*file.source, bytes.size());
    }
  }));
}

}  // namespace
}  // namespace caravan
