#include "formats/pytorch.h"

#include "formats/llama2c.h"
#include "formats/samples.h"

namespace caravan {
namespace {

using namespace std::string_literals;
using testing::ElementsAre;

// Pieces of pickles, valid or not.
std::string text(const std::string& value) { return "X" + bytes_of<uint32_t>(value.size()) + value; }
std::string integer(int64_t value) { return "\x8a\x08" + bytes_of(value); }
std::string pickle(const std::string& value) { return "\x80\x02" + value + "."; }
std::string dict(const std::string& items) { return "}(" + items + "u"; }

std::string tuple(const std::vector<int64_t>& values) {
  std::string items;
  for (const int64_t value : values) items += integer(value);
  return "(" + items + "t";
}

std::string repeated(const std::string& piece, size_t count) {
  std::string all;
  while (count-- > 0) all += piece;
  return all;
}

// A view of the one storage, which holds twelve 16-bit values.
std::string tensor(int64_t first, const std::vector<int64_t>& shape, const std::vector<int64_t>& strides) {
  const std::string storage = "(" + text("storage") + "ctorch\nHalfStorage\n" + text("0") + text("cpu") + "K\x0ctQ";
  return "ctorch._utils\n_rebuild_tensor_v2\n(" + storage + integer(first) + tuple(shape) + tuple(strides) +
         "\x89"
         "ccollections\nOrderedDict\n)RtR";
}

std::string zip(const std::vector<std::pair<std::string, std::string>>& entries) {
  std::string body;
  std::string directory;
  for (const auto& [name, data] : entries) {
    const std::string sizes = repeated(bytes_of<uint32_t>(data.size()), 2) + bytes_of<uint32_t>(name.size());
    directory += fmt::format("PK\1\2{}{}{}{}{}", std::string(16, '\0'), sizes, std::string(10, '\0'),
                             bytes_of<uint32_t>(body.size()), name);
    body += fmt::format("PK\3\4{}{}{}{}", std::string(14, '\0'), sizes, name, data);
  }
  return body + directory + "PK\5\6\0\0\0\0"s + repeated(bytes_of<uint16_t>(entries.size()), 2) +
         bytes_of<uint32_t>(directory.size()) + bytes_of<uint32_t>(body.size()) + "\0\0"s;
}

std::string archive(const std::string& object) {
  return zip({{"m/data.pkl", pickle(object)}, {"m/byteorder", "little"}, {"m/data/0", counting_bytes(24)}});
}

std::string legacy(const std::string& object) {
  return pickle("\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19") + pickle(integer(1001)) +
         pickle(dict(text("little_endian") + "\x88")) + pickle(object) + pickle("]" + text("0") + "a") +
         bytes_of<uint64_t>(12) + counting_bytes(24);
}

std::string export_of_ones() {
  std::string bytes;
  for (const int32_t size : {2, 1, 1, 1, 1, 3, 1}) bytes += bytes_of(size);
  return bytes + repeated(bytes_of(1.0F), 36);
}

class Pytorch : public testing::Test {
 protected:
  std::unique_ptr<FileTensors> open(const std::string& bytes) {
    auto tensors = std::make_unique<FileTensors>();
    const Path path = scratch_.write("m.pt", bytes);
    arguments_ =
        starts_like_llama2c(bytes) ? add_llama2c_export(path, *tensors, {}) : add_pytorch_checkpoint(path, *tensors);
    return tensors;
  }
  std::unique_ptr<FileTensors> open_one(const std::string& value) { return open(archive(dict(text("w") + value))); }

  Scratch scratch_;
  ModelArguments arguments_;
  std::string object_ =
      dict(text("model") +
           dict(text("w") + tensor(0, {3, 4}, {4, 1}) + "q\1" + text("same") + "h\1" + text("_orig_mod.part") +
                tensor(5, {2, 2}, {4, 1})) +
           text("model_args") + dict(text("dim") + integer(-288) + text("eps") + "G\x3f\xe0\0\0\0\0\0\0"s));
};

TEST_F(Pytorch, ReadsViewsOfOneStorageInBothFormats) {
  const std::string data = counting_bytes(24);
  for (const std::string& bytes : {archive(object_), legacy(object_)}) {
    const auto source = open(bytes);
    EXPECT_THAT(source->tensors().at("w").shape, ElementsAre(3, 4));
    EXPECT_EQ(read_bytes(*source, "same", 1, 16), data.substr(8));
    EXPECT_EQ(read_bytes(*source, "part", 0, 8), data.substr(10, 4) + data.substr(18, 4));
    EXPECT_EQ(arguments_, (ModelArguments{{"dim", -288}, {"eps", 0.5}}));
  }
}

TEST_F(Pytorch, AViewGivesTheValuesThatItsStridesPickOrAnError) {
  EXPECT_TRUE(rc::check([&] {
    const auto small = [](int64_t least, int64_t end) {
      return *rc::gen::resize(rc::kNominalSize, rc::gen::inRange(least, end));
    };
    const int64_t first = small(0, 3);
    const std::vector<int64_t> shape = {small(1, 3), small(1, 3), small(1, 4)};
    const std::vector<int64_t> strides = {small(0, 7), small(0, 4), small(0, 3)};
    std::string expected;
    for (int64_t at = 0; at < shape[0] * shape[1] * shape[2]; ++at) {
      const int64_t value = first + at / shape[2] / shape[1] * strides[0] + at / shape[2] % shape[1] * strides[1] +
                            at % shape[2] * strides[2];
      expected += counting_bytes(2 * value + 2).substr(2 * value);
    }
    std::string found;
    const std::string error =
        error_of([&] { found = read_bytes(*open_one(tensor(first, shape, strides)), "w", 0, expected.size()); });
    const bool is_outside = expected.back() >= 24;
    RC_ASSERT(is_outside == (error.find("leaves its storage") != std::string::npos));
    RC_ASSERT(!error.empty() || found == expected);
  }));
}

TEST_F(Pytorch, RefusesImpossibleTensors) {
  EXPECT_ERROR(open_one(tensor(1, {3, 4}, {4, 1})), "tensor 'w' leaves its storage");
  EXPECT_ERROR(open_one(tensor(-1, {1}, {1})), "impossible size");
  EXPECT_ERROR(open_one(tensor(8, {2, 4}, {-4, 1})), "impossible size");
  EXPECT_ERROR(open_one(tensor(0, {1LL << 40, 1LL << 40}, {1LL << 40, 1})), "impossible strides");
  EXPECT_ERROR(open_one(tensor(0, {1LL << 40, 4}, {0, 1})), "too small for tensor 'w'");
  EXPECT_ERROR(open_one(tensor(0, {3, 4}, {1})), "do not match");
  EXPECT_ERROR(open(zip({{"m/data.pkl", pickle(object_)}})), "lacks the entry m/data/0");
  EXPECT_ERROR(open(zip({{"m/data.pkl", pickle(object_)}, {"m/byteorder", "big"}})), "big-endian");
}

TEST_F(Pytorch, NamesEveryOtherGlobal) {
  EXPECT_ERROR(open_one("cos\nsystem\n"), "Python object os.system");
  EXPECT_ERROR(open_one("(ios\nsystem\n"), "Python object os.system");
  EXPECT_ERROR(open_one(text("builtins") + text("eval") + "\x93"), "Python object builtins.eval");
  EXPECT_ERROR(open_one("ctorch\nload\n"), "Python object torch.load");
  EXPECT_ERROR(open_one("ctorch.storage\n_load_from_bytes\n"), "Python object torch.storage._load_from_bytes");
  EXPECT_ERROR(open_one("\x82\x01"), "instruction 0x82");
}

TEST_F(Pytorch, DepthCyclesAndRepeatsAreBounded) {
  EXPECT_ERROR(open_one("N" + repeated("\x85", 200'000)), "no named tensors");
  EXPECT_ERROR(open(archive("}q\1" + text("model") + "h\1s")), "no named tensors");
  EXPECT_ERROR(open_one("Nr\xff\xff\xff\xff"), "no named tensors");
  EXPECT_ERROR(
      open_one(repeated("ctorch._utils\n_rebuild_parameter\n", 9) + tensor(0, {1}, {1}) + repeated("\x85R", 9)),
      "wrapped too deeply");
  const auto repeated_call = [&](int arguments, int calls) {
    return archive("ctorch\nSize\nq\1(" + repeated("N", arguments) + "tq\2" + repeated("h\1h\2R", calls));
  };
  EXPECT_ERROR(open(repeated_call(100'000, 100'000)), "too many arguments");
  EXPECT_ERROR(open(repeated_call(16, 1'000'000)), "limit of 128 MiB");
  EXPECT_ERROR(open(archive(repeated("(", 4'000'000))), "limit of 128 MiB");
}

TEST_F(Pytorch, AFileCutAnywhereSaysSo) {
  for (const std::string& whole : {archive(object_), legacy(object_)}) {
    for (size_t size = 1; size < whole.size(); ++size) EXPECT_ERROR(open(whole.substr(0, size)), "is cut off") << size;
  }
}

TEST_F(Pytorch, DamageGivesAnErrorOrAReadableFile) {
  for (const std::string& whole : {archive(object_), legacy(object_), export_of_ones()}) {
    open(whole);
    EXPECT_TRUE(rc::check([&] {
      for (int round = 0; round < 20; ++round) {
        const std::string bytes = damaged(whole, whole.size());
        std::unique_ptr<TensorSource> source;
        if (error_of([&] { source = open(bytes); }).empty()) assert_readable(*source, bytes.size());
      }
    }));
  }
}

}  // namespace
}  // namespace caravan
