#include "base/draft_file.h"

#include <gtest/gtest.h>

#include "base/scratch.h"

namespace caravan {
namespace {

// The parameter says whether the draft may be nameless. Without that, this is how macOS and network disks work.
class Draft : public testing::TestWithParam<bool> {
 protected:
  void write(std::string_view text, bool publish) const {
    DraftFile draft(path, text.size() + 2, GetParam());
    draft.write(1, std::as_bytes(std::span(text)));
    if (publish) draft.publish();
  }
  auto entries() const { return std::distance(std::filesystem::directory_iterator(scratch.path()), {}); }

  Scratch scratch;
  Path path = scratch.path() / "out";
};

TEST_P(Draft, AppearsWholeOrNotAtAll) {
  write("lost", false);
  EXPECT_EQ(entries(), 0);
  write("first", true);
  write("lost", false);
  EXPECT_EQ(read_file(path, 99), std::string("\0first\0", 7));
  write("new", true);
  EXPECT_EQ(read_file(path, 99), std::string("\0new\0", 5));
  EXPECT_EQ(entries(), 1);
}

TEST_P(Draft, RefusesWhatCannotFitAndLeavesNothing) {
  EXPECT_ERROR(DraftFile(path, uint64_t{1} << 60, GetParam()), "free some disk space");
  EXPECT_EQ(entries(), 0);
}

TEST_P(Draft, RefusesAFolderAndAFileThatIsBeingRead) {
  EXPECT_ERROR(DraftFile(scratch.path(), 1, GetParam()), "it is a folder");
  const File input(scratch.write("in", "kept"));
  std::filesystem::create_hard_link(input.path(), path);
  EXPECT_ERROR(write("new", true), "it is the input");
}

TEST_P(Draft, WritesThroughALink) {
  const Path target = scratch.write("target", "old");
  std::filesystem::create_symlink(target, path);
  write("new", true);
  EXPECT_TRUE(std::filesystem::is_symlink(path));
  EXPECT_EQ(size_of(target), 5);
}

INSTANTIATE_TEST_SUITE_P(Nameless, Draft, testing::Bool());

TEST(NamedDraft, TakesOverWhatAKilledProcessLeft) {
  const Scratch scratch;
  const Path path = scratch.path() / "out";
  const Path left = scratch.write(draft_path(path).filename(), "stale bytes");
  DraftFile(path, 3, false).publish();
  EXPECT_EQ(read_file(path, 99), std::string(3, '\0'));
  EXPECT_FALSE(is_present(left));
}

}  // namespace
}  // namespace caravan
