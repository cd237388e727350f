#include <rapidcheck.h>
#include <sys/stat.h>
#include <nlohmann/json.hpp>

#include <atomic>
#include <thread>

#include "base/encoding.h"
#include "base/interruption.h"
#include "base/json.h"
#include "base/output_file.h"
#include "base/scratch.h"
#include "base/size.h"
#include "base/split_name.h"
#include "base/stopwatch.h"

namespace caravan {
namespace {

using namespace std::string_literals;

TEST(File, ReadsARangeAndRefusesToPassTheEnd) {
  const Scratch scratch;
  const File file(scratch.write("f", "0123456789"));
  std::string out(4, '?');
  file.read(3, std::as_writable_bytes(std::span(out)));
  EXPECT_EQ(out, "3456");
  EXPECT_EQ(file.size(), 10U);
  EXPECT_ERROR(file.read(8, std::as_writable_bytes(std::span(out))), "cut off");
}

TEST(File, SaysWhyItCannotOpen) {
  const Scratch scratch;
  EXPECT_ERROR(File(scratch.path() / "absent"), "absent: No such file");
  EXPECT_ERROR(File(scratch.path()), "is a folder");
  ASSERT_EQ(mkfifo((scratch.path() / "pipe").c_str(), 0600), 0);
  EXPECT_ERROR(File(scratch.path() / "pipe"), "is a pipe");
}

TEST(ReadFile, ReadsPipesAndStopsAtTheLimit) {
  const Scratch scratch;
  const Path pipe = scratch.path() / "pipe";
  ASSERT_EQ(mkfifo(pipe.c_str(), 0600), 0);
  std::thread writer([&] { std::ofstream(pipe) << std::string(100'000, 'x'); });
  EXPECT_EQ(read_file(pipe, 100'000), std::string(100'000, 'x'));
  writer.join();
  EXPECT_ERROR(read_file(scratch.write("f", "12345"), 4), "limit of 4 B");
  EXPECT_ERROR(read_file("/dev/zero", 1 << 20), "limit of 1.00 MiB");
}

TEST(ReadTextFile, ReadsWhatEditorsSave) {
  const Scratch scratch;
  const std::string little = "a\0\r\0\n\0\xe9\0\x3d\xd8\x00\xde"s;
  const std::string big = "\0a\0\r\0\n\0\xe9\xd8\x3d\xde\x00"s;
  for (const std::string& saved :
       {"a\r\né😀"s, "\xef\xbb\xbf"s + "a\r\né😀", "\xff\xfe" + little, "\xfe\xff" + big, little, big}) {
    EXPECT_EQ(read_text_file(scratch.write("f", saved), 100), "a\r\né😀");
  }
}

TEST(DecodeText, NamesWhatIsNotText) {
  EXPECT_ERROR(decode_text("one\ncaf\xe9\n", "f"), "f is not UTF-8 text (byte 0xe9 on line 2)");
  EXPECT_ERROR(decode_text("\xff\xfez", "f"), "damaged UTF-16");
  EXPECT_ERROR(decode_text("\xff\xfe\x3d\xd8z\0"s, "f"), "damaged UTF-16");
  EXPECT_ERROR(decode_text("\xff\xfe\0\0z\0\0\0"s, "f"), "UTF-32");
}

TEST(Printable, IsAlwaysShortValidText) {
  EXPECT_EQ(printable("é\x1b\xff"), "é\\x1b\\xff");
  EXPECT_EQ(printable("abcdef", 3), "abc...");
  EXPECT_TRUE(rc::check([](const std::string& bytes) {
    const std::string shown = "." + printable(bytes, 20);
    RC_ASSERT(decode_text(shown, "shown") == shown);
    RC_ASSERT(shown.size() < size_t{30});
  }));
}

TEST(StaysInside, AllowsOnlyPlainRelativePaths) {
  for (const char* name : {"a", "a/b.gguf", "..a", "a b/é"}) EXPECT_TRUE(stays_inside(name)) << name;
  for (const std::string& name : {""s, "/a"s, ".."s, "../a"s, "a/../../b"s, "a/"s, "."s, "..\\a"s, "a\0b"s}) {
    EXPECT_FALSE(stays_inside(name)) << name;
  }
}

TEST(OutputFile, ContinuesAnEarlierFile) {
  const Scratch scratch;
  OutputFile out(scratch.write("draft", "abc"));
  out.append("def");
  out.rename_to(scratch.path() / "final");
  EXPECT_EQ(read_file(scratch.path() / "final", 100), "abcdef");
  EXPECT_FALSE(is_present(scratch.path() / "draft"));
  replace_file(scratch.path() / "final", "x");
  EXPECT_EQ(read_file(scratch.path() / "final", 100), "x");
  EXPECT_ERROR(OutputFile(scratch.path() / "final" / "inside"), "cannot create the folder");
}

TEST(LockFile, MakesTheSecondHolderWait) {
  const Scratch scratch;
  const Path path = scratch.path() / "locks" / "a.lock";
  Descriptor first = lock_file(path, [] { FAIL(); });
  std::atomic<bool> is_waiting = false;
  std::atomic<bool> has_lock = false;
  std::thread second([&] { has_lock = static_cast<bool>(lock_file(path, [&] { is_waiting = true; })); });
  while (!is_waiting && !has_lock) std::this_thread::yield();
  EXPECT_FALSE(has_lock);
  first = Descriptor();
  second.join();
  EXPECT_TRUE(has_lock);
}

TEST(LockFile, AWaitCanBeInterrupted) {
  const Scratch scratch;
  const Descriptor first = lock_file(scratch.path() / "a.lock", [] {});
  const Interruptible interruptible([] { fail("given up"); });
  EXPECT_ERROR(lock_file(scratch.path() / "a.lock", [] {}), "given up");
}

TEST(Json, KeepsOrderAndTheLastOfARepeatedKey) {
  EXPECT_EQ(dump_json(parse_json(R"({"z":1, "a":[-2,0.5,null,true,{},[]], "z":"é"})", "t")),
            R"({"z":"é","a":[-2,0.5,null,true,{},[]]})");
  EXPECT_EQ(dump_json("a\xff"), "\"a\xef\xbf\xbd\"");
}

TEST(Json, ErrorsGiveTheSourceAndThePlace) {
  EXPECT_ERROR(parse_json("{\n  \"a\": 1,\n}", "c.json"),
               "c.json is not valid JSON at line 3, column 1: unexpected '}'");
  EXPECT_ERROR(parse_json("", "t"), "line 1, column 1: unexpected end of input");
  EXPECT_ERROR(parse_json("1e999", "t"), "number overflow");
  EXPECT_ERROR(parse_json(std::string(1'000'000, '['), "t"), "more than 128 levels");
  EXPECT_LT(error_of([] { parse_json('"' + std::string(100'000, 'x'), "t"); }).size(), 300U);
}

TEST(Json, FilesMayHaveAMarkButNotBeAStandIn) {
  const Scratch scratch;
  EXPECT_EQ(dump_json(read_json_file(scratch.write("a.json", "\xff\xfe[\0\r\0\n\0]\0"s))), "[]");
  EXPECT_ERROR(read_json_file(scratch.write("a.json", "")), "a.json is empty");
  EXPECT_ERROR(read_json_file(scratch.write("a.json", "version https://git-lfs.github.com/spec/v1\n")), "Git LFS");
}

TEST(Json, ALargeObjectTakesLinearTime) {
  std::string text = "{";
  for (int index = 0; index < 200'000; ++index) text += fmt::format("\"{0:06}\":{0},", index);
  text.back() = '}';
  const Stopwatch watch;
  EXPECT_EQ(parse_json(text, "t").size(), 200'000U);
  EXPECT_LT(watch.seconds(), 10);  // quadratic insertion takes minutes
}

TEST(Json, AgreesWithTheLibraryOnAnyText) {
  const auto piece = rc::gen::element<std::string>("[", "]", "{\"a\":", "}", ",", ",\"b\":", "1", "\"x\"", "\xff");
  EXPECT_TRUE(rc::check([&] {
    std::string text;
    for (int count = *rc::gen::inRange(0, 8); count > 0; --count) text += *piece;
    const Json expected = Json::parse(text, nullptr, false);
    std::string parsed;
    RC_ASSERT(error_of([&] { parsed = parse_json(text, "t").dump(); }).empty() != expected.is_discarded());
    if (!expected.is_discarded()) RC_ASSERT(parsed == expected.dump());
  }));
}

TEST(Size, ParsesBinaryAndDecimalUnits) {
  EXPECT_EQ(parse_size("6G"), 6ULL << 30);
  EXPECT_EQ(parse_size("512MiB"), 512ULL << 20);
  EXPECT_EQ(parse_size("1.5 gb"), 1'500'000'000U);
  EXPECT_EQ(parse_size(".5Ki"), 512U);
  EXPECT_EQ(parse_size("123"), 123U);
  for (const char* text : {"", "G", ".", "-1G", "1.2.3", "1e9", "6 bananas", "nan"}) {
    EXPECT_ERROR(parse_size(text), "is not a size") << text;
  }
  EXPECT_ERROR(parse_size("99999999999T"), "too large");
}

TEST(Size, FormatsThreeDigitsThatParseBack) {
  EXPECT_EQ(format_size(1023), "1023 B");
  EXPECT_EQ(format_size(1'964'947'538), "1.83 GiB");
  EXPECT_EQ(format_size((1 << 20) - 1), "1.00 MiB");
  EXPECT_EQ(format_size(UINT64_MAX), "16.0 EiB");
  EXPECT_TRUE(rc::check([] {
    const uint64_t bytes = *rc::gen::arbitrary<uint64_t>() >> *rc::gen::inRange(15, 64);
    const uint64_t parsed = parse_size(format_size(bytes));
    RC_ASSERT(std::max(parsed, bytes) - std::min(parsed, bytes) <= bytes / 190);
  }));
}

TEST(SplitName, ReadsOnlyTheStandardForm) {
  const auto name = SplitName::parse("q8/m-7b-00002-of-00003.gguf");
  ASSERT_TRUE(name);
  EXPECT_EQ(name->number, 2);
  EXPECT_EQ(name->part(3), "q8/m-7b-00003-of-00003.gguf");
  for (const char* other : {"m.gguf", "m-00000-of-00003.gguf", "m-00004-of-00003.gguf", "m-0000x-of-00003.gguf"}) {
    EXPECT_FALSE(SplitName::parse(other)) << other;
  }
}

}  // namespace
}  // namespace caravan
