#include "hub/cache.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <tuple>

#include "base/error.h"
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

std::optional<Listing> read_listing(const Path& path) {
  if (!is_present(path)) return std::nullopt;
  try {
    const Json saved = read_json_file(path);
    if (saved.at("format_version") != 1) return std::nullopt;
    Listing files;
    for (const auto& [name, entry] : saved.at("files").get_ref<const Json::object_t&>()) {
      files[name] = {entry.at("size").get<uint64_t>(), entry.value("lfs_sha256", entry.value("blob_id", ""))};
    }
    return files;
  } catch (const std::exception& error) {
    log_detail("Ignoring the saved listing {}: {}", path.string(), error.what());
    return std::nullopt;
  }
}

}  // namespace

RepoCache::RepoCache(const Path& cache, const std::string& repo) {
  const size_t slash = repo.find('/');
  const std::string name = fmt::format("models--{}--{}", repo.substr(0, slash), repo.substr(slash + 1));
  folder_ = cache / name;
  locks_ = cache / ".locks" / name;
}

std::optional<std::string> RepoCache::main_commit() const {
  const Path ref = folder_ / "refs" / "main";
  if (!is_present(ref)) return std::nullopt;
  std::string commit = read_file(ref, 1 << 16);
  commit.erase(commit.find_last_not_of(" \r\n") + 1);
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

std::optional<Listing> RepoCache::saved_listing(const std::string& commit) const {
  auto files = read_listing(folder_ / "trees" / (commit + kOurListing));
  return files ? std::move(files) : read_listing(folder_ / "trees" / (commit + kTheirListing));
}

Listing RepoCache::present_files(const std::string& commit) const {
  Listing files;
  const Path top = snapshot(commit);
  std::error_code error;
  for (const auto& entry :
       fs::recursive_directory_iterator(top, fs::directory_options::skip_permission_denied, error)) {
    // Fails for a folder, and for a link whose blob was deleted.
    const uint64_t size = entry.file_size(error);
    if (!error) files[entry.path().lexically_relative(top).string()] = {size};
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

void RepoCache::set_main(const Revision& revision) const {
  std::string entries;
  for (const auto& [name, file] : revision.files) {
    const Json entry = {{"size", file.size}, {file.hash.size() == 64 ? "lfs_sha256" : "blob_id", file.hash}};
    entries += fmt::format("{}\n{}:{}", entries.empty() ? "" : ",", dump_json(name), dump_json(entry));
  }
  replace_file(folder_ / "trees" / (revision.commit + kOurListing),
               fmt::format(R"({{"format_version":1,"files":{{{}}}}})", entries));
  if (main_commit() != revision.commit) replace_file(folder_ / "refs" / "main", revision.commit);
}

}  // namespace caravan
