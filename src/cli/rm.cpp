#include <iostream>

#include "base/encoding.h"
#include "base/size.h"
#include "base/terminal.h"
#include "cli/commands.h"
#include "cli/json_result.h"
#include "cli/output.h"
#include "runtime/catalog.h"

namespace caravan {
namespace {

constexpr size_t kMostFilesNamed = 5;

void confirm(const std::string& title, const CacheRemoval& download) {
  std::string files;
  size_t count = 0;
  for (const std::string& file : download.foreign_files()) {
    if (++count <= kMostFilesNamed) files += (files.empty() ? "" : ", ") + printable(file);
  }
  if (count > kMostFilesNamed) files += fmt::format(" and {} more", count - kMostFilesNamed);
  const std::string warning = fmt::format("Another tool downloaded files of {}, and may still use them: {} in {}.",
                                          title, files, download.folder().string());
  if (!is_terminal(stdin) || !is_terminal(stderr)) fail("{} Add --yes to delete them.", warning);
  write_aside(fmt::format("{}\nDelete them, and free {}? [y/N] ", warning, format_size(download.freed_bytes())));
  std::string answer;
  std::getline(std::cin, answer);
  if (to_lower(answer) != "y" && to_lower(answer) != "yes") fail("Nothing was deleted.");
}

std::string what_goes(const Removal& removal) {
  const size_t count = removal.copies.size();
  const std::string copies = count == 1 ? "1 quantized copy" : fmt::format("{} quantized copies", count);
  if (!removal.download) return fmt::format("{} of {}, and none of its own files", copies, removal.title);
  return count == 0 ? removal.title : fmt::format("{} and {}", removal.title, copies);
}

}  // namespace

void remove_command(const CommonArguments& common, const RemoveArguments& arguments) {
  const Removal removal = plan_removal(common.model, arguments.copies_only);
  if (removal.download && !removal.download->foreign_files().empty() && !arguments.yes) {
    confirm(removal.title, *removal.download);
  }
  const uint64_t freed = removal.freed_bytes();
  removal.carry_out();

  if (!common.json) return write_output(fmt::format("Deleted {}: {}\n", what_goes(removal), format_size(freed)));
  JsonResult result;
  result.text("name", removal.title);
  result.count("freed_bytes", freed);
  result.count("copies", removal.copies.size());
  result.print();
}

}  // namespace caravan
