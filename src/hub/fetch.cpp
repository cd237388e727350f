#include "hub/fetch.h"

#include <openssl/evp.h>

#include <algorithm>
#include <memory>

#include "base/encoding.h"
#include "base/home.h"
#include "base/interruption.h"
#include "base/log.h"
#include "base/size.h"

namespace caravan {
namespace {

// No real file comes near it, and sums of such sizes cannot overflow.
constexpr uint64_t kLargestFile = uint64_t{1} << 48;

// Reads the file back, so that what is verified is what the disk holds.
bool has_hash(const Path& path, const std::string& expected) {
  const File file(path);
  const bool is_git_id = expected.size() == 40;
  const std::unique_ptr<EVP_MD_CTX, decltype(&EVP_MD_CTX_free)> hasher(EVP_MD_CTX_new(), EVP_MD_CTX_free);
  if (!hasher || EVP_DigestInit_ex(hasher.get(), is_git_id ? EVP_sha1() : EVP_sha256(), nullptr) != 1) {
    fail("OpenSSL cannot compute the hash of {}", path.string());
  }
  if (is_git_id) {
    const std::string preamble = fmt::format("blob {}", file.size());
    EVP_DigestUpdate(hasher.get(), preamble.c_str(), preamble.size() + 1);
  }
  std::vector<std::byte> chunk(1 << 20);
  for (uint64_t offset = 0; offset < file.size(); offset += chunk.size()) {
    chunk.resize(std::min<uint64_t>(chunk.size(), file.size() - offset));
    allow_interruption();
    file.read(offset, chunk);
    EVP_DigestUpdate(hasher.get(), chunk.data(), chunk.size());
  }
  unsigned char digest[EVP_MAX_MD_SIZE];
  unsigned length = 0;
  EVP_DigestFinal_ex(hasher.get(), digest, &length);
  std::string digits;
  for (unsigned index = 0; index < length; ++index) digits += fmt::format("{:02x}", digest[index]);
  return digits == expected;
}

uint64_t bytes_to_download(const RepoCache& cache, const RemoteFile& file) {
  if (size_of(cache.blob(file.hash)) == file.size) return 0;
  return file.size - std::min(file.size, size_of(cache.partial_blob(file.hash)).value_or(0));
}

void check_disk_space(const Path& folder, uint64_t needed, const std::string& title) {
  if (const auto available = free_space_at(folder); available && needed > *available) {
    fail("{} needs {} of disk space, and {} has {} free; make room, or set HF_HOME to a folder on another disk", title,
         format_size(needed), folder.string(), format_size(*available));
  }
}

// A download that was refused, or was all wrong, leaves no file.
class PartialBlob : public OutputFile {
 public:
  explicit PartialBlob(const Path& path) : OutputFile(path), path_(path) {}
  PartialBlob(const PartialBlob&) = delete;
  PartialBlob& operator=(const PartialBlob&) = delete;
  ~PartialBlob() {
    std::error_code ignored;
    if (size() == 0) std::filesystem::remove(path_, ignored);
  }

 private:
  Path path_;
};

void download_blob(RemoteRepo& remote, const RepoCache& cache, const Revision& revision, const std::string& path,
                   Progress& progress) {
  const RemoteFile& file = revision.files.at(path);
  PartialBlob partial(cache.partial_blob(file.hash));
  // What an earlier run left may be the damaged part, so a resumed file gets a second chance from its start.
  for (int tries = partial.size() > 0 ? 2 : 1; tries > 0; --tries) {
    remote.download(revision.commit, path, file.size, file.size, partial, progress);
    if (has_hash(partial.path(), file.hash)) {
      partial.rename_to(cache.blob(file.hash));
      return;
    }
    partial.clear();
  }
  fail("{} arrived damaged (its hash is not {}) and was deleted; try again, or check any proxy or mirror", path,
       file.hash);
}

}  // namespace

const RemoteFile& checked_file(const Revision& revision, const std::string& path) {
  const RemoteFile& file = revision.files.at(path);
  if (!stays_inside(path)) fail("the hub lists the file '{}', which would lie outside the cache", printable(path));
  if (file.size > kLargestFile) fail("the hub lists an impossible size for {}", path);
  return file;
}

void fetch_files(RemoteRepo& remote, const RepoCache& cache, const Revision& revision,
                 const std::vector<std::string>& paths, const std::string& title) {
  const Path snapshot = cache.snapshot(revision.commit);
  uint64_t total = 0;
  uint64_t needed = 0;
  for (const std::string& path : paths) {
    const RemoteFile& file = checked_file(revision, path);
    if (!is_hash(file.hash)) remote.fail_without_hash(revision.commit, path);
    total += file.size;
    if (size_of(snapshot / path) != file.size) needed += bytes_to_download(cache, file);
  }
  check_disk_space(cache.folder(), needed, title);
  create_folders(snapshot);
  // Before the first byte, since only the listing says whose a partial file is.
  cache.save(revision);
  if (needed > 0) {
    log_info("Downloading {} ({}{})", title, needed < total ? format_size(needed) + " left of " : "",
             format_size(total));
  }

  Progress progress(total);
  for (const std::string& path : paths) {
    const RemoteFile& file = revision.files.at(path);
    const Descriptor lock = lock_file(cache.lock(file.hash), [&] {
      progress.end_line();
      log_info("Waiting for another program that is downloading {}", path);
    });
    if (size_of(snapshot / path) != file.size) {
      const bool is_new = size_of(cache.blob(file.hash)) != file.size;
      if (is_new) download_blob(remote, cache, revision, path, progress);
      cache.link(revision.commit, path, file.hash);
      if (is_new) cache.write_receipt(file.hash, snapshot / path);
    }
    progress.file_done(file.size);
  }
}

}  // namespace caravan
