#include "formats/gguf_writer.h"

#include <gtest/gtest.h>
#include <rapidcheck/gtest.h>

#include <random>

#include "base/scratch.h"

namespace caravan {
namespace {

// Each byte is a function of its place, so any misplaced chunk shows.
class PatternSource final : public TensorSource {
 public:
  TensorTable table;
  std::string unreadable;

  const TensorTable& tensors() const override { return table; }
  void read_rows(const std::string& name, int64_t first_row, std::span<std::byte> out) const override {
    if (name == unreadable) fail("cannot read {}", name);
    const TensorInfo& info = table.at(name);
    size_t place = first_row * row_bytes(info.type, info.columns()) + name.back();
    for (std::byte& byte : out) byte = static_cast<std::byte>(place++ % 251);
  }
};

std::vector<std::byte> tensor_bytes_of(const TensorSource& source, const std::string& name) {
  std::vector<std::byte> bytes(source.tensors().at(name).bytes());
  source.read_rows(name, 0, bytes);
  return bytes;
}

void expect_round_trip(const Metadata& keys, const PatternSource& source, int threads) {
  const Scratch scratch;
  const Path path = scratch.path() / "m.gguf";
  uint64_t unreported = 0;
  for (const auto& [name, info] : source.table) unreported += info.bytes();
  const uint64_t size = write_gguf(path, keys, source, threads, [&](uint64_t bytes) { unreported -= bytes; });
  EXPECT_EQ(size, size_of(path));
  EXPECT_EQ(unreported, 0);

  const GgufFile file = open_gguf(path);
  EXPECT_EQ(file.metadata.values, keys.values);
  ASSERT_EQ(file.source->tensors().size(), source.table.size());
  for (const auto& [name, info] : source.table) {
    EXPECT_EQ(file.source->tensors().at(name).type, info.type);
    EXPECT_EQ(file.source->tensors().at(name).shape, info.shape);
    EXPECT_TRUE(tensor_bytes_of(*file.source, name) == tensor_bytes_of(source, name)) << name;
  }
}

RC_GTEST_PROP(GgufWriter, KeysAndTensorsComeBack,
              (int64_t whole, float real, bool flag, const std::string& text, const std::vector<int64_t>& wholes,
               const std::vector<std::string>& texts)) {
  Metadata keys;
  keys.values = {{"whole", whole},
                 {"real", double{real}},
                 {"flag", flag},
                 {"text", text},
                 {"wholes", wholes},
                 {"texts", texts},
                 {"reals", std::vector<double>{real, 0.5}}};
  std::mt19937 random(whole);
  const auto up_to = [&](int most) { return static_cast<int64_t>(random() % (most + 1)); };
  PatternSource source;
  for (int64_t index = up_to(5); index > 0; --index) {
    const TypeInfo& type = kWeightTypes[random() % std::size(kWeightTypes)];
    TensorInfo& info = source.table["t" + std::to_string(index)] = {type.type, {}};
    for (int64_t axis = up_to(2); axis > 0; --axis) info.shape.push_back(up_to(7));
    info.shape.push_back(type.block_values * (1 + up_to(2)));
  }
  expect_round_trip(keys, source, 1 + static_cast<int>(up_to(3)));
}

TEST(GgufWriter, CutsLargeTensorsIntoChunks) {
  PatternSource source;
  source.table = {{"a", {WeightType::q6_k, {3, 1001, 1024}}}, {"b", {WeightType::f32, {2, 300001}}}};
  for (const int threads : {1, 5}) expect_round_trip({}, source, threads);
}

TEST(GgufWriter, AFailureKeepsTheOldFile) {
  const Scratch scratch;
  const Path path = scratch.write("m.gguf", "GGUF of old");
  PatternSource source;
  source.table = {{"a", {WeightType::f32, {8}}}, {"b", {WeightType::f32, {8}}}};
  source.unreadable = "b";
  EXPECT_ERROR(write_gguf(path, {}, source, 3), "cannot read b");
  EXPECT_EQ(read_file(path, 99), "GGUF of old");
}

}  // namespace
}  // namespace caravan
