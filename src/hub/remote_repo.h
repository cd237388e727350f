#pragma once

#include <functional>
#include <string>

#include "base/output_file.h"
#include "hub/http.h"
#include "hub/progress.h"
#include "hub/revision.h"

namespace caravan {

// One repository on the hub. Waits and tries again where that may help, and turns refusals into advice.
class RemoteRepo {
 public:
  RemoteRepo(const HubSettings& settings, std::string name);

  // The newest commit of the main branch.
  Revision latest();
  // For a file listed with no hash. The hub masks those of gated files, and says so only when asked for the file.
  [[noreturn]] void fail_without_hash(const std::string& commit, const std::string& path);
  // Fills `out`, which holds a start of the file or nothing, up to `wanted` of its `size` bytes. Does not verify them.
  void download(const std::string& commit, const std::string& path, uint64_t size, uint64_t wanted, OutputFile& out,
                Progress& progress);

 private:
  struct Page {
    std::string body;
    std::string next;  // empty on the last page
  };

  Page get_page(const std::string& url);
  std::string file_url(const std::string& commit, const std::string& path) const;
  [[noreturn]] void fail_refused(const HttpReply& reply, const std::string& path) const;

  HubSettings settings_;
  std::string name_;
  HttpClient http_;
};

}  // namespace caravan
