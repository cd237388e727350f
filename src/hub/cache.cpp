#include "hub/cache.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <tuple>

#include "base/encoding.h"
#include "base/error.h"
#include "base/home.h"
#include "base/json.h"
#include "base/log.h"
#include "base/output_file.h"

namespace caravan {
namespace {

namespace fs = std::filesystem;

// huggingface_hub keeps its listing in trees/COMMIT.json and trusts it for fields that we do not have, so ours
// lies beside it.
constexpr const char* kOurListing = ".caravan.json";
constexpr const char* kTheirListing = ".json";

constexpr std::string_view kFolderPrefix = "models--";

std::optional<Revision> read_revision(const Path& path, const std::string& commit) {
  if (!is_present(path)) return std::nullopt;
  try {
    const Json saved = read_json_file(path);
    if (saved.at("format_version") != 1) return std::nullopt;
    Listing files;
    for (const auto& [name, entry] : saved.at("files").get_ref<const Json::object_t&>()) {
      files[name] = {entry.at("size").get_ref<const Json::number_unsigned_t&>(),
                     entry.value("lfs_sha256", entry.value("blob_id", ""))};
    }
    return Revision{commit, std::move(files), saved.value("licence", "")};
  } catch (const std::exception& error) {
    log_detail("Ignoring the saved listing {}: {}", path.string(), error.what());
    return std::nullopt;
  }
}

std::string read_ref(const Path& ref) {
  if (!size_of(ref)) return {};
  std::string commit = read_file(ref, 1 << 16);
  return commit.erase(commit.find_last_not_of(" \r\n") + 1);
}

void remove_if_no_files(const Path& folder) {
  std::error_code error;
  if (!fs::is_directory(fs::symlink_status(folder, error))) return;
  for (const auto& entry : fs::directory_iterator(folder, error)) remove_if_no_files(entry.path());
  fs::remove(folder, error);
}

}  // namespace

std::vector<Path> files_under(const Path& folder) {
  std::vector<Path> files;
  std::error_code error;
  std::error_code ignored;
  for (fs::recursive_directory_iterator entry(folder, fs::directory_options::skip_permission_denied, error), end;
       !error && entry != end; entry.increment(error)) {
    if (!entry->is_directory(ignored)) files.push_back(entry->path());
  }
  std::ranges::sort(files);
  return files;
}

void remove_file(const Path& path) {
  std::error_code error;
  fs::remove(path, error);
  if (error) fail("cannot delete {}: {}", path.string(), error.message());
}

RepoCache::RepoCache(const Path& cache, const std::string& repo) {
  const size_t slash = repo.find('/');
  const std::string name = fmt::format("{}{}--{}", kFolderPrefix, repo.substr(0, slash), repo.substr(slash + 1));
  folder_ = cache / name;
  locks_ = cache / ".locks" / name;
}

std::vector<std::string> RepoCache::repos(const Path& cache) {
  std::vector<std::string> names;
  std::error_code ignored;
  for (const auto& entry : fs::directory_iterator(cache, ignored)) {
    std::string name = entry.path().filename().string();
    const size_t dashes = name.find("--", kFolderPrefix.size());
    if (!name.starts_with(kFolderPrefix) || dashes == std::string::npos) continue;
    names.push_back(name.replace(dashes, 2, "/").substr(kFolderPrefix.size()));
  }
  std::ranges::sort(names);
  return names;
}

std::string RepoCache::spelling(const Path& cache, const std::string& repo) {
  if (is_present(RepoCache(cache, repo).folder())) return repo;
  for (const std::string& held : repos(cache)) {
    if (to_lower(held) == to_lower(repo)) return held;
  }
  return repo;
}

std::optional<std::string> RepoCache::main_commit() const {
  const std::string commit = read_ref(folder_ / "refs" / "main");
  return is_hash(commit) ? std::optional(commit) : std::nullopt;
}

std::vector<std::string> RepoCache::commits() const {
  const auto main = main_commit();
  std::vector<std::tuple<bool, fs::file_time_type, std::string>> ranked;
  std::error_code ignored;
  for (const auto& entry : fs::directory_iterator(folder_ / "snapshots", ignored)) {
    const std::string commit = entry.path().filename().string();
    if (is_hash(commit)) ranked.emplace_back(commit == main, entry.last_write_time(ignored), commit);
  }
  std::sort(ranked.rbegin(), ranked.rend());
  std::vector<std::string> found;
  found.reserve(ranked.size());
  for (const auto& entry : ranked) found.push_back(std::get<std::string>(entry));
  return found;
}

// Caravan fetches nothing but the main branch.
bool RepoCache::was_main(const std::string& commit) const {
  return commit == main_commit() || is_present(folder_ / "trees" / (commit + kOurListing));
}

bool RepoCache::is_other_branch(const std::string& commit) const {
  return commit != main_commit() && !refs_to(commit).empty();
}

std::optional<Revision> RepoCache::saved_revision(const std::string& commit) const {
  auto ours = read_revision(folder_ / "trees" / (commit + kOurListing), commit);
  return ours ? std::move(ours) : read_revision(folder_ / "trees" / (commit + kTheirListing), commit);
}

Listing RepoCache::present_files(const std::string& commit) const {
  Listing files;
  const Path top = snapshot(commit);
  for (const Path& file : files_under(top)) {
    // A link whose blob was deleted has no size.
    if (const auto size = size_of(file)) files[file.lexically_relative(top).string()] = {*size};
  }
  return files;
}

bool RepoCache::is_marked_absent(const std::string& commit, const std::string& path) const {
  return is_present(folder_ / ".no_exist" / commit / path);
}

void RepoCache::link(const std::string& commit, const std::string& path, const std::string& hash) const {
  const Path entry = snapshot(commit) / path;
  create_folders(entry.parent_path());
  std::error_code error;
  fs::remove(entry, error);
  fs::create_symlink(blob(hash).lexically_relative(entry.parent_path()), entry, error);
  // On a file system without links, snapshots hold the files themselves.
  if (error && error != std::errc::file_exists) fs::rename(blob(hash), entry, error);
  if (!is_present(entry)) fail("cannot create {}: {}", entry.string(), error.message());
}

void RepoCache::save(const Revision& revision) const {
  std::string entries;
  for (const auto& [name, file] : revision.files) {
    const Json entry = {{"size", file.size}, {file.hash.size() == 64 ? "lfs_sha256" : "blob_id", file.hash}};
    entries += fmt::format("{}\n{}:{}", entries.empty() ? "" : ",", dump_json(name), dump_json(entry));
  }
  replace_file(
      folder_ / "trees" / (revision.commit + kOurListing),
      fmt::format(R"({{"format_version":1,"licence":{},"files":{{{}}}}})", dump_json(revision.licence), entries));
}

void RepoCache::set_main(const std::string& commit) const {
  if (main_commit() != commit) replace_file(folder_ / "refs" / "main", commit);
}

// In an order that leaves huggingface_hub a sound folder at each step: no ref without its snapshot.
void RepoCache::drop_if_empty(const std::string& commit) const {
  if (!files_under(snapshot(commit)).empty()) return;
  std::error_code ignored;
  for (const Path& ref : refs_to(commit)) fs::remove(ref, ignored);
  for (const char* suffix : {kOurListing, kTheirListing}) fs::remove(folder_ / "trees" / (commit + suffix), ignored);
  fs::remove_all(folder_ / ".no_exist" / commit, ignored);
  remove_if_no_files(snapshot(commit));
  if (!fs::is_empty(folder_ / "snapshots", ignored) || !files_under(folder_ / "blobs").empty()) return;
  for (const char* notes : {"refs", "trees", ".no_exist"}) fs::remove_all(folder_ / notes, ignored);
  if (files_under(folder_).empty()) remove_if_no_files(folder_);
}

std::vector<Path> RepoCache::refs_to(const std::string& commit) const {
  std::vector<Path> refs = files_under(folder_ / "refs");
  std::erase_if(refs, [&](const Path& ref) { return read_ref(ref) != commit; });
  return refs;
}

Path RepoCache::receipt(const std::string& hash) const {
  return caravan_home() / "receipts" / "v1" / folder_.filename() / hash;
}

void RepoCache::write_receipt(const std::string& hash, const Path& file) const {
  try {
    replace_file(receipt(hash), stamp_of(file));
  } catch (const Error& error) {
    log_detail("rm will ask before it deletes {}: {}", file.string(), error.what());
  }
}

bool RepoCache::has_receipt(const std::string& hash, const Path& file) const {
  return is_hash(hash) && size_of(receipt(hash)) && read_file(receipt(hash), 1 << 16) == stamp_of(file);
}

void RepoCache::drop_receipt(const std::string& hash) const {
  std::error_code ignored;
  if (fs::remove(receipt(hash), ignored)) fs::remove(receipt(hash).parent_path(), ignored);
}

}  // namespace caravan
