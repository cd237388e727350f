#include "formats/pickle.h"

#include <algorithm>
#include <map>

#include "base/encoding.h"

namespace caravan {
namespace {

using Kind = Pickled::Kind;

// Named as in Python's pickletools.
enum class Opcode : uint8_t {
  mark = '(',
  stop = '.',
  binint = 'J',
  binint1 = 'K',
  binint2 = 'M',
  none = 'N',
  binpersid = 'Q',
  reduce = 'R',
  binstring = 'T',
  short_binstring = 'U',
  binunicode = 'X',
  append = 'a',
  build = 'b',
  global = 'c',
  empty_dict = '}',
  appends = 'e',
  binget = 'h',
  inst = 'i',
  long_binget = 'j',
  empty_list = ']',
  binput = 'q',
  long_binput = 'r',
  setitem = 's',
  tuple = 't',
  empty_tuple = ')',
  setitems = 'u',
  binfloat = 'G',
  binbytes = 'B',
  short_binbytes = 'C',
  proto = 0x80,
  tuple1 = 0x85,
  tuple2 = 0x86,
  tuple3 = 0x87,
  newtrue = 0x88,
  newfalse = 0x89,
  long1 = 0x8a,
  short_binunicode = 0x8c,
  stack_global = 0x93,
  memoize = 0x94,
  frame = 0x95,
};

constexpr size_t kLongestName = 256;
constexpr size_t kMostArguments = 16;
constexpr std::string_view kOrderedDict = "collections.OrderedDict";

constexpr std::string_view kTensorGlobals[] = {
    kOrderedDict,
    "torch.Size",
    "torch.Tensor",
    "torch.nn.parameter.Parameter",
    "torch.storage.UntypedStorage",
    "torch._tensor._rebuild_from_type_v2",
    "torch._utils._rebuild_parameter",
    "torch._utils._rebuild_parameter_with_state",
    "torch._utils._rebuild_tensor",
    "torch._utils._rebuild_tensor_v2",
    "torch._utils._rebuild_tensor_v3",
};

// Element types come as torch.HalfStorage or torch.float16, and PyTorch keeps adding to them.
bool is_element_type(std::string_view name) {
  if (!name.starts_with("torch.")) return false;
  name.remove_prefix(name.find('.') + 1);
  if (name.find('.') != std::string_view::npos) return false;
  const auto is_sized = [&](std::string_view kind) {
    return name.starts_with(kind) && name.find_first_of("123468") == kind.size();
  };
  return name.ends_with("Storage") || name == "bool" ||
         std::ranges::any_of(std::initializer_list<std::string_view>{"float", "bfloat", "int", "uint", "complex"},
                             is_sized);
}

class Unpickler {
 public:
  Unpickler(HeaderReader& reader, std::deque<Pickled>& values) : reader_(reader), values_(values) {}

  const Pickled* read() {
    while (true) {
      // No instruction takes more than this, apart from its text, so the reader's limit bounds time as well.
      reader_.expect(1, 1, sizeof(Pickled) + 4 * sizeof(void*));
      const auto opcode = reader_.number<Opcode>();
      if (opcode == Opcode::stop) return pop();
      step(opcode);
    }
  }

 private:
  void step(Opcode opcode) {
    using enum Opcode;
    switch (opcode) {
      case proto: reader_.number<uint8_t>(); return;
      case frame: reader_.number<uint64_t>(); return;
      case mark: return marks_.push_back(stack_.size());

      case none: return push({});
      case newtrue:
      case newfalse: return push({.kind = Kind::boolean, .integer = opcode == newtrue ? 1 : 0});
      case binint: return push_integer(reader_.number<int32_t>());
      case binint1: return push_integer(reader_.number<uint8_t>());
      case binint2: return push_integer(reader_.number<uint16_t>());
      case long1: return push_long(reader_.bytes(reader_.number<uint8_t>()));
      case binfloat:
        return push({.kind = Kind::real, .real = std::bit_cast<double>(__builtin_bswap64(reader_.number<uint64_t>()))});
      case short_binstring:
      case short_binbytes:
      case short_binunicode: return push({.kind = Kind::text, .text = reader_.bytes(reader_.number<uint8_t>())});
      case binstring:
      case binbytes:
      case binunicode: return push({.kind = Kind::text, .text = reader_.bytes(reader_.number<uint32_t>())});

      case empty_dict: return push({.kind = Kind::dict});
      case empty_list:
      case empty_tuple: return push({.kind = Kind::list});
      case tuple1: return push({.kind = Kind::list, .items = pop(1)});
      case tuple2: return push({.kind = Kind::list, .items = pop(2)});
      case tuple3: return push({.kind = Kind::list, .items = pop(3)});
      case tuple: return push({.kind = Kind::list, .items = pop_to_mark()});
      case append: return extend(Kind::list, pop(1));
      case appends: return extend(Kind::list, pop_to_mark());
      case setitem: return extend(Kind::dict, pop(2));
      case setitems: return extend(Kind::dict, pop_to_mark());

      case binput: return remember(reader_.number<uint8_t>());
      case long_binput: return remember(reader_.number<uint32_t>());
      case memoize: return remember(memo_.size());
      case binget: return recall(reader_.number<uint8_t>());
      case long_binget: return recall(reader_.number<uint32_t>());

      case global: return push_global(read_name());
      case stack_global: return push_global(pop_name());
      case inst: refuse(read_name());
      case reduce: return push_call();
      case binpersid: return push({.kind = Kind::reference, .items = pop(1)});
      case build: pop(); return;  // attributes, such as a state dict's _metadata, hold no weights
      case stop: return;
    }
    reader_.fail_damaged(
        fmt::format("it has the pickle instruction 0x{:02x}, which checkpoints do not use", static_cast<int>(opcode)));
  }

  void push(Pickled value) { stack_.push_back(&values_.emplace_back(std::move(value))); }
  void push_integer(int64_t value) { push({.kind = Kind::integer, .integer = value}); }

  // Little-endian, in two's complement.
  void push_long(std::string bytes) {
    if (bytes.size() > sizeof(int64_t)) return push({.kind = Kind::long_integer, .text = std::move(bytes)});
    int64_t value = !bytes.empty() && static_cast<int8_t>(bytes.back()) < 0 ? -1 : 0;
    std::memcpy(&value, bytes.data(), bytes.size());
    push_integer(value);
  }

  void need(size_t count) const {
    if (stack_.size() - (marks_.empty() ? 0 : marks_.back()) < count)
      reader_.fail_damaged("a pickle instruction lacks its values");
  }

  Pickled* top() const {
    need(1);
    return stack_.back();
  }

  const Pickled* pop() { return pop(1).front(); }

  std::vector<const Pickled*> pop(size_t count) {
    need(count);
    std::vector<const Pickled*> items(stack_.end() - static_cast<ptrdiff_t>(count), stack_.end());
    stack_.resize(stack_.size() - count);
    return items;
  }

  std::vector<const Pickled*> pop_to_mark() {
    if (marks_.empty()) reader_.fail_damaged("a pickled list has no start");
    std::vector<const Pickled*> items = pop(stack_.size() - marks_.back());
    marks_.pop_back();
    return items;
  }

  void extend(Kind kind, const std::vector<const Pickled*>& items) {
    Pickled& container = *top();
    if (container.kind != kind || (kind == Kind::dict && items.size() % 2 != 0)) {
      reader_.fail_damaged("pickled items do not fit their container");
    }
    container.items.insert(container.items.end(), items.begin(), items.end());
  }

  void remember(uint32_t index) { memo_[index] = top(); }

  void recall(uint32_t index) {
    const auto found = memo_.find(index);
    if (found == memo_.end()) reader_.fail_damaged("the pickle refers to a value that it has not given");
    stack_.push_back(found->second);
  }

  std::string read_line() {
    std::string line;
    for (char letter = reader_.number<char>(); letter != '\n'; letter = reader_.number<char>()) {
      if (line.size() == kLongestName) reader_.fail_damaged("a pickled name has no end");
      line += letter;
    }
    return line;
  }

  std::string read_name() {
    const std::string module = read_line();
    return module + "." + read_line();
  }

  std::string pop_name() {
    const std::vector<const Pickled*> parts = pop(2);
    return parts[0]->text.substr(0, kLongestName) + "." + parts[1]->text.substr(0, kLongestName);
  }

  [[noreturn]] void refuse(std::string_view name) const {
    fail(
        "{} holds the Python object {}. Caravan reads only tensors and plain values from a checkpoint, and runs none "
        "of its code. Use the model's safetensors or GGUF files; or, if you trust this file, save its tensors alone "
        "with torch.save(model.state_dict(), PATH).",
        reader_.path().string(), printable(name));
  }

  void push_global(std::string name) {
    if (std::ranges::find(kTensorGlobals, name) == std::end(kTensorGlobals) && !is_element_type(name)) refuse(name);
    reader_.expect(name.size(), 0, 1);
    push({.kind = Kind::global, .text = std::move(name)});
  }

  void push_call() {
    const Pickled* arguments = pop();
    const Pickled* function = pop();
    if (function->kind != Kind::global || arguments->kind != Kind::list)
      reader_.fail_damaged("a pickled call has no function or no arguments");
    if (function->text == kOrderedDict && arguments->items.empty()) return push({.kind = Kind::dict});
    // Both are copied, and the memo lets a few bytes ask for that again and again.
    if (arguments->items.size() > kMostArguments)
      reader_.fail_damaged(fmt::format("a pickled call has too many arguments; the limit is {}", kMostArguments));
    reader_.expect(function->text.size() + arguments->items.size() * sizeof(void*), 0, 1);
    push({.kind = Kind::call, .text = function->text, .items = arguments->items});
  }

  HeaderReader& reader_;
  std::deque<Pickled>& values_;
  std::vector<Pickled*> stack_;
  std::vector<size_t> marks_;  // sizes of the stack
  std::map<uint32_t, Pickled*> memo_;
};

}  // namespace

const Pickled* Pickled::find(std::string_view key) const {
  if (kind != Kind::dict) return nullptr;
  for (size_t end = items.size(); end > 0; end -= 2) {
    if (items[end - 2]->kind == Kind::text && items[end - 2]->text == key) return items[end - 1];
  }
  return nullptr;
}

Pickle::Pickle(HeaderReader& reader) : root_(Unpickler(reader, values_).read()) {}

}  // namespace caravan
