#include "formats/pytorch.h"

#include <algorithm>
#include <optional>

#include "base/encoding.h"
#include "base/size.h"
#include "formats/foreign.h"
#include "formats/pickle.h"
#include "formats/signature.h"
#include "formats/zip.h"

namespace caravan {
namespace {

using Kind = Pickled::Kind;

constexpr std::string_view kLegacyMagic = "\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19";
constexpr std::string_view kCompiledPrefix = "_orig_mod.";
constexpr size_t kMostTensors = 1 << 17;
constexpr size_t kLongestTensorName = 512;
constexpr size_t kMostAxes = 8;
constexpr size_t kMostModelArguments = 256;
constexpr int kMostWrappers = 4;
// Low enough that a sum of such counts, in bytes, cannot overflow.
constexpr int64_t kMostValues = int64_t{1} << 44;

struct StorageType {
  std::string_view global;
  std::string_view name;
  int bytes;
  std::optional<WeightType> type;
};

constexpr StorageType kStorageTypes[] = {
    {"torch.FloatStorage", "float32", 4, WeightType::f32},
    {"torch.HalfStorage", "float16", 2, WeightType::f16},
    {"torch.BFloat16Storage", "bfloat16", 2, WeightType::bf16},
    {"torch.DoubleStorage", "float64", 8},
    {"torch.LongStorage", "int64", 8},
    {"torch.IntStorage", "int32", 4},
    {"torch.ShortStorage", "int16", 2},
    {"torch.CharStorage", "int8", 1},
    {"torch.ByteStorage", "uint8", 1},
    {"torch.BoolStorage", "bool", 1},
    {"torch.ComplexFloatStorage", "complex64", 8},
    {"torch.ComplexDoubleStorage", "complex128", 16},
    {"torch.storage.UntypedStorage", "bytes", 1},
};

struct Storage {
  const StorageType* type;
  std::string key;
};

// The arguments are a storage, an offset, a shape, strides, requires_grad and hooks; then a type in version 3 of the
// function; then perhaps flags.
struct TensorCall {
  std::string_view function;
  const Pickled* arguments;
};

// Values of a storage, as PyTorch sees them.
struct View {
  int64_t first = 0;
  std::vector<int64_t> shape;
  std::vector<int64_t> strides;
};

// The distance between rows, if each row is in one piece and they follow each other evenly.
std::optional<int64_t> row_stride(const View& view) {
  if (view.shape.empty()) return 1;
  const int64_t columns = view.shape.back();
  if (columns > 1 && view.strides.back() != 1) return std::nullopt;
  std::optional<int64_t> stride;
  int64_t next = 0;
  for (size_t axis = view.shape.size() - 1; axis-- > 0;) {
    if (view.shape[axis] == 1) continue;
    if (stride ? view.strides[axis] != next : view.strides[axis] < columns) return std::nullopt;
    if (!stride) stride = view.strides[axis];
    next = view.strides[axis] * view.shape[axis];
  }
  return stride.value_or(columns);
}

class Checkpoint {
 public:
  explicit Checkpoint(const File& file) : file_(file), path_(file.path().string()), reader_(file) {
    if (check_signature(file, {Format::zip, Format::pickle}) == Format::zip) {
      read_archive();
    } else {
      read_legacy();
    }
  }

  std::vector<StoredTensor> tensors() const {
    const Pickled& state = state_dict();
    if (state.items.size() / 2 > kMostTensors) fail("{} holds more than the limit of {} tensors", path_, kMostTensors);
    std::vector<StoredTensor> stored;
    for (size_t at = 0; at < state.items.size(); at += 2) {
      const std::optional<TensorCall> call = tensor_call(*state.items[at + 1]);
      if (!call) continue;
      std::string name = text(*state.items[at]);
      if (name.starts_with(kCompiledPrefix)) name.erase(0, kCompiledPrefix.size());
      stored.push_back(describe(std::move(name), *call));
    }
    if (stored.empty())
      fail("{} holds no named tensors; save the model with torch.save(model.state_dict(), PATH)", path_);
    return stored;
  }

  ModelArguments arguments() const {
    ModelArguments numbers;
    const Pickled* given = pickle_->root().find("model_args");
    if (given == nullptr || given->kind != Kind::dict) return numbers;
    if (given->items.size() / 2 > kMostModelArguments)
      fail("{} has more than {} model_args", path_, kMostModelArguments);
    for (size_t at = 0; at < given->items.size(); at += 2) {
      const Pickled& value = *given->items[at + 1];
      if (value.kind == Kind::none) continue;
      const std::string& key = text(*given->items[at]);
      if (value.kind != Kind::real && value.kind != Kind::integer && value.kind != Kind::boolean) {
        fail("{} is not one of llama2.c's checkpoints: in its model_args, '{}' is not a number", path_, printable(key));
      }
      numbers[key] = value.kind == Kind::real ? value.real : static_cast<double>(value.integer);
    }
    return numbers;
  }

 private:
  void require(bool holds, std::string_view problem) const {
    if (!holds) fail("{} is damaged: {}; download it again", path_, problem);
  }

  void require_little_endian(bool holds) const {
    if (!holds) fail("{} was saved on a big-endian machine; load it in PyTorch here and save it again", path_);
  }

  // Everything is in one folder of the archive, which has the name that the file was saved under.
  void read_archive() {
    const ZipDirectory& zip = zip_.emplace(file_);
    const auto entry_ending = [&](std::string_view end) {
      return std::ranges::find_if(zip.entries(), [&](const auto& entry) { return entry.first.ends_with(end); });
    };
    const auto none = zip.entries().end();
    const auto pickle = entry_ending("/data.pkl");
    if (entry_ending("/constants.pkl") != none) refuse_foreign(Foreign::torchscript, file_.path());
    if (entry_ending("/archive_format") != none) refuse_foreign(Foreign::exported, file_.path());
    if (pickle == none && entry_ending(".npy") != none) refuse_foreign(Foreign::numpy, file_.path());
    if (pickle == none)
      fail("{} is a ZIP archive, but not a PyTorch checkpoint; unpack it and name the model inside", path_);

    folder_ = pickle->first.substr(0, pickle->first.rfind('/') + 1);
    if (zip.entries().contains(folder_ + "byteorder")) {
      reader_.seek(zip.locate(folder_ + "byteorder").offset);
      require_little_endian(reader_.bytes(3) != "big");
    }
    const Extent range = zip.locate(pickle->first);
    reader_.seek(range.offset);
    pickle_.emplace(reader_);
    require(reader_.position() <= range.offset + range.size, "its pickle has no end");
  }

  // Five pickles (a magic number, a version, the machine, the object, the keys of its storages), and then each storage
  // as a count and that many values.
  void read_legacy() {
    if (Pickle(reader_).root().text != kLegacyMagic) {
      fail("{} is a pickle, but not one that torch.save wrote; use the model's safetensors or GGUF files", path_);
    }
    const Pickle version(reader_);
    const Pickle machine(reader_);
    const Pickled* is_little = machine.root().find("little_endian");
    require_little_endian(is_little == nullptr || is_little->integer != 0);

    std::map<std::string, int> value_bytes;
    for (const Pickled& value : pickle_.emplace(reader_).values()) {
      if (value.kind != Kind::reference) continue;
      const Storage used = storage(value);
      value_bytes[used.key] = used.type->bytes;
    }
    const Pickle keys(reader_);
    uint64_t offset = reader_.position();
    for (const Pickled* key : keys.root().items) {
      const auto bytes = value_bytes.find(text(*key));
      require(bytes != value_bytes.end(), "it lists a storage that no tensor uses");
      uint64_t values = 0;
      file_.read(offset, std::as_writable_bytes(std::span(&values, 1)));
      offset += sizeof(values);
      if (values > (file_.size() - offset) / bytes->second) {
        fail("{} is cut off: it ends inside its tensors, after {}; download it again", path_,
             format_size(file_.size()));
      }
      legacy_storages_[bytes->first] = {offset, values * bytes->second};
      offset += values * bytes->second;
    }
  }

  Extent locate(const std::string& key) const {
    if (zip_) return zip_->locate(folder_ + "data/" + key);
    const auto found = legacy_storages_.find(key);
    require(found != legacy_storages_.end(), "a tensor's storage is missing");
    return found->second;
  }

  const Pickled& state_dict() const {
    const Pickled& root = pickle_->root();
    for (const char* key : {"model", "state_dict", "model_state_dict"}) {
      if (const Pickled* nested = root.find(key); nested != nullptr && nested->kind == Kind::dict) return *nested;
    }
    static const Pickled kEmpty;
    return root.kind == Kind::dict ? root : kEmpty;
  }

  const Pickled& item(const Pickled& list, size_t index) const {
    require(index < list.items.size(), "a tensor's description is incomplete");
    return *list.items[index];
  }

  const std::string& text(const Pickled& value) const {
    require(value.kind == Kind::text, "a name is not a text");
    if (value.text.size() > kLongestTensorName) fail("{} has a name of more than {} bytes", path_, kLongestTensorName);
    return value.text;
  }

  int64_t count(const Pickled& value) const {
    require(value.kind == Kind::integer && value.integer >= 0 && value.integer <= kMostValues,
            "a tensor has an impossible size, stride or offset");
    return value.integer;
  }

  std::vector<int64_t> counts(const Pickled& value) const {
    const Pickled& list = value.kind == Kind::call && value.text == "torch.Size" ? item(value, 0) : value;
    require(list.kind == Kind::list, "a tensor has an impossible shape");
    if (list.items.size() > kMostAxes) fail("{} has a tensor of more than {} axes", path_, kMostAxes);
    std::vector<int64_t> numbers;
    numbers.reserve(list.items.size());
    for (const Pickled* number : list.items) numbers.push_back(count(*number));
    return numbers;
  }

  // A persistent id is ("storage", type, key, device, size), and in the older format also a view, always None.
  Storage storage(const Pickled& reference) const {
    require(reference.kind == Kind::reference, "a tensor has no storage");
    const Pickled& id = item(reference, 0);
    require(id.items.size() < 6 || id.items[5]->kind == Kind::none, "a storage is a view of another");
    const std::string& global = item(id, 1).text;
    const auto* type = std::ranges::find(kStorageTypes, global, &StorageType::global);
    if (type == std::end(kStorageTypes)) fail("{}: a tensor {}", path_, unreadable_type(global));
    return {type, text(item(id, 2))};
  }

  // Looks inside the calls that make a tensor a parameter or give it attributes. Empty for any other value.
  std::optional<TensorCall> tensor_call(const Pickled& value) const {
    if (value.kind != Kind::call) return std::nullopt;
    TensorCall call{value.text, &value};
    for (int depth = 0; !call.function.starts_with("torch._utils._rebuild_tensor"); ++depth) {
      require(depth < kMostWrappers, "a tensor is wrapped too deeply");
      if (call.function.starts_with("torch._utils._rebuild_parameter")) {
        call = {item(*call.arguments, 0).text, &item(*call.arguments, 0)};
      } else if (call.function == "torch._tensor._rebuild_from_type_v2") {
        call = {item(*call.arguments, 0).text, &item(*call.arguments, 2)};
      } else {
        return std::nullopt;
      }
    }
    return call;
  }

  // How many values of its storage a view reaches over, from the storage's start. Empty views reach none.
  int64_t extent(const View& view) const {
    require(view.shape.size() == view.strides.size(), "a tensor's strides do not match its shape");
    int64_t end = view.first + 1;
    for (size_t axis = 0; axis < view.shape.size(); ++axis) {
      if (view.shape[axis] == 0) return 0;
      require(view.shape[axis] == 1 || view.strides[axis] <= kMostValues / view.shape[axis],
              "a tensor has impossible strides");
      end += view.strides[axis] * (view.shape[axis] - 1);
    }
    return end;
  }

  StoredTensor describe(std::string name, const TensorCall& call) const {
    const Pickled& arguments = *call.arguments;
    const auto [type, key] = storage(item(arguments, 0));
    const View view{count(item(arguments, 1)), counts(item(arguments, 2)), counts(item(arguments, 3))};
    StoredTensor tensor{.name = std::move(name), .info = {type->type.value_or(WeightType::f32), view.shape}};
    const bool names_its_type = call.function.ends_with("_v3");
    if (names_its_type || !type->type) {
      tensor.obstacle = unreadable_type(names_its_type ? std::string_view(item(arguments, 6).text) : type->name);
      return tensor;
    }

    const Extent range = locate(key);
    const uint64_t values = extent(view);
    if (values == 0) return tensor;
    require(values * type->bytes <= range.size, fmt::format("tensor '{}' leaves its storage", printable(tensor.name)));
    const std::optional<int64_t> stride = row_stride(view);
    const bool has_flags = arguments.items.size() > 6 && !arguments.items[6]->items.empty();
    if (!stride || has_flags) {
      tensor.obstacle =
          "is a transposed, strided or negated view, not a contiguous tensor; load the file in PyTorch and save it "
          "again with each tensor made .clone(memory_format=torch.contiguous_format)";
      return tensor;
    }
    tensor.offset = range.offset + view.first * type->bytes;
    tensor.row_gap = (*stride - tensor.info.columns()) * type->bytes;
    return tensor;
  }

  const File& file_;
  std::string path_;
  HeaderReader reader_;
  std::optional<Pickle> pickle_;
  std::optional<ZipDirectory> zip_;
  std::string folder_;
  std::map<std::string, Extent> legacy_storages_;
};

}  // namespace

ModelArguments add_pytorch_checkpoint(const Path& path, FileTensors& tensors) {
  File file(path);
  const Checkpoint checkpoint(file);
  std::vector<StoredTensor> stored = checkpoint.tensors();
  ModelArguments arguments = checkpoint.arguments();
  tensors.add_file(std::move(file), 0, std::move(stored), {.apart = false});
  return arguments;
}

}  // namespace caravan
