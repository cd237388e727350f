#include <cstring>

#include "base/error.h"
#include "formats/header_reader.h"
#include "model/arranged.h"
#include "model/read_spec.h"
#include "model/tensors.h"
#include "runtime/layout.h"
#include "text/builtin_templates.h"

namespace caravan {
namespace {

// Real headers take from 1 to 16 MiB, nearly all of it the vocabulary.
constexpr uint64_t kFirstPeekBytes = uint64_t{2} << 20;
constexpr uint64_t kLastPeekBytes = uint64_t{256} << 20;
constexpr uint64_t kMostGoTemplateBytes = uint64_t{1} << 20;

// A spec reads RoPE's divisors from small tensors. They change no size, so ones stand in where the file ends early.
class OnesWhereMissing final : public TensorSource {
 public:
  explicit OnesWhereMissing(const TensorSource& source) : source_(source) {}

  const TensorTable& tensors() const override { return source_.tensors(); }

  void read_rows(const std::string& name, int64_t first_row, std::span<std::byte> out) const override {
    try {
      source_.read_rows(name, first_row, out);
    } catch (const Error&) {
      if (tensors().at(name).type != WeightType::f32) throw;
      const float one = 1;
      for (size_t at = 0; at < out.size(); at += sizeof(one)) std::memcpy(&out[at], &one, sizeof(one));
    }
  }

 private:
  const TensorSource& source_;
};

OpenModel checked(ModelSpec spec, std::unique_ptr<TensorSource> stored) {
  std::unique_ptr<TensorSource> source = spec.is_encoder ? std::move(stored) : arranged(std::move(stored), spec);
  check_tensors(spec, source->tensors(), &TensorSpec::name);
  return {std::move(spec), std::move(source)};
}

class GgufLayout final : public Layout {
 public:
  explicit GgufLayout(HubModel location) : location_(std::move(location)) {}

  Path path() const override { return location_.path; }
  bool is_gguf() const override { return true; }

  Outline outline() override {
    GgufFile file = header();
    metadata_ = std::move(file.metadata);
    const ModelSpec spec = read_spec(*metadata_, OnesWhereMissing(*file.source));
    return {spec, checked(spec, std::move(file.source)).second->tensors()};
  }

  OpenModel open() override {
    metadata_.reset();  // a vocabulary is tens of megabytes
    GgufFile file = open_gguf(path());
    metadata_ = std::move(file.metadata);
    ModelSpec spec = read_spec(*metadata_, *file.source);
    return checked(std::move(spec), std::move(file.source));
  }

  std::vector<Path> weight_files() override { return gguf_parts(path(), metadata()); }

  Tokenizer tokenizer() override { return Tokenizer::from_gguf(metadata()); }

  std::optional<ChatTemplate> chat_template(const std::optional<std::string>& replacement) override {
    std::optional<ChatTemplate> own = ChatTemplate::from_gguf(metadata(), replacement);
    if (own || replacement || !location_.go_template) return own;
    return ChatTemplate::from_gguf(metadata(),
                                   builtin_template_like(read_file(*location_.go_template, kMostGoTemplateBytes)));
  }

  Metadata tokenizer_keys() override {
    Metadata keys;
    for (const auto& entry : metadata().values) {
      if (entry.first.starts_with("tokenizer.")) keys.values.insert(entry);
    }
    return keys;
  }

  std::optional<std::string> title() override { return metadata().text("general.name"); }
  std::optional<std::string> licence() override { return metadata().text("general.license"); }

 private:
  GgufFile header() const {
    if (!location_.peek) return open_gguf_header(path());
    for (uint64_t bytes = kFirstPeekBytes;; bytes *= 2) {
      try {
        return open_gguf_header(location_.peek(bytes));
      } catch (const HeaderCutOff&) {
        if (bytes >= kLastPeekBytes) throw;
      }
    }
  }

  const Metadata& metadata() {
    if (!metadata_) metadata_ = location_.peek ? header().metadata : read_gguf_metadata(path());
    return *metadata_;
  }

  HubModel location_;
  std::optional<Metadata> metadata_;
};

}  // namespace

std::unique_ptr<Layout> gguf_layout(const HubModel& location) { return std::make_unique<GgufLayout>(location); }

}  // namespace caravan
