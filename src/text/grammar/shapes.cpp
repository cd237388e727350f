#include "text/grammar/shapes.h"

#include <algorithm>

#include "base/error.h"
#include "text/grammar/limits.h"
#include "text/grammar/scanner.h"

namespace caravan::grammar {
namespace {

// How far below two objects a property may be that tells them apart.
constexpr int kMaxDiscriminatorDepth = 2;
// A shape is kept, so it is charged by its size.
constexpr size_t kShapeWork = 64;

void narrow(Range& range, Range other) {
  range = {std::max(range.first, other.first), std::min(range.last, other.last)};
}

// A shape whose unions are not all decided.
struct Draft {
  Shape shape;
  std::set<const Subschema*> seen;
  std::vector<const Union*> undecided;

  void add(const Subschemas& schemas) {
    for (Subschemas open(schemas.rbegin(), schemas.rend()); !open.empty();) {
      const Subschema* schema = open.back();
      open.pop_back();
      if (!seen.insert(schema).second) continue;
      if (schema->has_own_demands) shape.parts.push_back(schema);
      shape.types &= schema->types;
      for (const Union& choice : schema->unions) undecided.push_back(&choice);
      open.insert(open.end(), schema->all_of.rbegin(), schema->all_of.rend());
    }
  }
};

const Union* disputed_union(const Shape& one, const Shape& other) {
  for (const auto& [choice, branch] : one.exclusive_choices) {
    for (const auto& [other_choice, other_branch] : other.exclusive_choices) {
      if (choice == other_choice && branch != other_branch) return choice;
    }
  }
  return nullptr;
}

}  // namespace

Types Shape::written_types() const {
  Types described = 0;
  for (const Subschema* part : parts) described |= part->described;
  return types == kAnyType && described != 0 ? described : types;
}

bool Shape::is_open() const {
  bool is_listed = false;
  bool is_invited = false;
  for (const Subschema* part : parts) {
    if (part->additional_properties != nullptr && part->additional_properties->types == 0) return false;
    is_invited |= part->additional_properties != nullptr;
    is_listed |= part->lists_properties || !part->pattern_properties.empty();
  }
  return is_invited || !is_listed;
}

Subschemas Shape::item(size_t index) const {
  Subschemas result;
  for (const Subschema* part : parts) {
    const Subschema* schema = index < part->prefix_items.size() ? part->prefix_items[index] : part->items;
    if (schema != nullptr) result.push_back(schema);
  }
  return result;
}

const std::vector<Shape>& Shapes::of(const Subschemas& schemas) {
  terms_.spend(1 + schemas.size());
  if (const auto found = known_.find(schemas); found != known_.end()) return found->second;
  std::vector<Shape> shapes;
  std::vector<Draft> drafts(1);
  drafts.front().add(schemas);
  while (!drafts.empty()) {
    Draft draft = std::move(drafts.back());
    drafts.pop_back();
    if (draft.shape.types == 0) continue;
    if (draft.undecided.empty()) {
      terms_.spend(kShapeWork + draft.seen.size());
      merge(shapes.emplace_back(std::move(draft.shape)));
      continue;
    }
    const Union& choice = *draft.undecided.back();
    draft.undecided.pop_back();
    if (shapes.size() + drafts.size() + choice.branches.size() > kMaxAlternatives) {
      refuse_keyword(*choice.owner, choice.is_exclusive ? "oneOf" : "anyOf",
                     fmt::format("it makes more than {} alternatives for one value", kMaxAlternatives));
    }
    for (size_t branch = choice.branches.size(); branch-- > 0;) {
      Draft& next = drafts.emplace_back(draft);
      next.add({choice.branches[branch]});
      if (choice.is_exclusive) next.shape.exclusive_choices.emplace_back(&choice, branch);
      terms_.spend(kShapeWork + 8 * next.seen.size());
    }
  }
  return known_[schemas] = std::move(shapes);
}

void Shapes::merge(Shape& shape) {
  std::set<std::string_view> named;
  const auto add_names = [&](const std::vector<std::string>& names) {
    for (const std::string& name : names) {
      terms_.spend(8 + name.size() / 4);
      if (named.insert(name).second) shape.names.push_back(name);
    }
  };
  for (const Subschema* part : shape.parts) {
    terms_.spend(1 + kShapeWork * part->bounds.size());
    shape.strings = terms_.all_of({shape.strings, part->strings});
    shape.multiples = terms_.all_of({shape.multiples, part->multiples});
    shape.bounds.insert(shape.bounds.end(), part->bounds.begin(), part->bounds.end());
    narrow(shape.length, part->length);
    narrow(shape.item_count, part->item_count);
    narrow(shape.property_count, part->property_count);
    add_names(part->names);
  }
  for (const Subschema* part : shape.parts) {
    add_names(part->required);
    shape.required.insert(part->required.begin(), part->required.end());
  }
  list_values(shape);
}

void Shapes::list_values(Shape& shape) {
  for (const Subschema* part : shape.parts) {
    for (const std::vector<Value>& list : part->value_lists) {
      std::set<std::string_view> earlier;
      if (shape.values) {
        for (const Value* value : *shape.values) earlier.insert(value->json);
      }
      std::vector<const Value*> kept;
      std::set<std::string_view> seen;
      for (const Value& value : list) {
        terms_.spend(4 + value.json.size() / 8);
        const bool fits = shape.values ? earlier.contains(value.json) : admits(shape, value);
        if (fits && seen.insert(value.json).second) kept.push_back(&value);
      }
      shape.values = std::move(kept);
    }
  }
  for (const Subschema* part : shape.parts) {
    const auto is_described = [&](const Value* value) {
      return (value->type & part->described & (kArray | kObject)) != 0;
    };
    if (shape.values && std::ranges::any_of(*shape.values, is_described)) {
      refuse_keyword(*part, "enum", "a listed array or object cannot be combined with keywords about its contents");
    }
  }
}

// Leaves aside the shape's own list, and what is inside arrays and objects.
bool Shapes::admits(const Shape& shape, const Value& value) {
  if ((shape.types & value.type) == 0) return false;
  if ((value.type & kNumber) != 0) {
    return terms_.matches(terms_.all_of({within(terms_, shape.bounds, false), shape.multiples}), value.text);
  }
  if (value.type != kString) return true;
  uint32_t length = 0;
  for (Scanner scanner = {value.text}; !scanner.rest.empty(); scanner.character()) ++length;
  return length >= shape.length.first && length <= shape.length.last && terms_.matches(shape.strings, value.text);
}

Subschemas Shapes::property(const Shape& shape, const std::string& name) {
  Subschemas result;
  for (const Subschema* part : shape.parts) {
    terms_.spend(1 + part->pattern_properties.size());
    const size_t before = result.size();
    if (const auto found = part->properties.find(name); found != part->properties.end())
      result.push_back(found->second);
    for (const PatternProperty& pattern : part->pattern_properties) {
      if (terms_.matches(pattern.possible, name)) result.push_back(pattern.schema);
    }
    if (result.size() == before && part->additional_properties != nullptr)
      result.push_back(part->additional_properties);
  }
  return result;
}

Term Shapes::property_names(const Shape& shape) {
  Subschemas schemas;
  for (const Subschema* part : shape.parts) {
    if (part->property_names != nullptr) schemas.push_back(part->property_names);
  }
  check_exclusive(of(schemas));
  std::vector<Term> options;
  for (const Shape& name : of(schemas)) {
    if (name.values) {
      for (const Value* value : *name.values) {
        if (value->type == kString) options.push_back(terms_.text(value->text));
      }
    } else if ((name.types & kString) != 0) {
      const Term sized = terms_.repeat(terms_.characters(CharSet::all()), name.length.first, name.length.last);
      options.push_back(name.length == Range{0, kUnbounded} ? name.strings : terms_.all_of({name.strings, sized}));
    }
  }
  return terms_.any_of(options);
}

std::optional<std::vector<const Value*>> Shapes::values(const Subschemas& schemas) {
  check_exclusive(of(schemas));
  std::vector<const Value*> result;
  std::set<std::string_view> seen;
  for (const Shape& shape : of(schemas)) {
    if (!shape.values) return std::nullopt;
    terms_.spend(4 * shape.values->size());
    for (const Value* value : *shape.values) {
      if (seen.insert(value->json).second) result.push_back(value);
    }
  }
  return result;
}

void Shapes::check_exclusive(const std::vector<Shape>& shapes) {
  for (const Shape& written : shapes) {
    if (written.exclusive_choices.empty()) continue;
    terms_.spend(shapes.size() * written.exclusive_choices.size());
    for (const Shape& other : shapes) {
      const Union* choice = disputed_union(written, other);
      if (choice == nullptr || excludes(written, other, 0)) continue;
      refuse_keyword(*choice->owner, "oneOf",
                     "a value may fit two of its branches; use anyOf, or tell them apart by a required const");
    }
  }
}

// Whether nothing that is written for the one shape has the other. When in doubt, no.
bool Shapes::excludes(const Shape& written, const Shape& other, int depth) {
  terms_.spend(1);
  if (written.values && other.values) {
    terms_.spend(written.values->size() * other.values->size() / 4);
    return std::ranges::none_of(*written.values, [&](const Value* value) {
      return std::ranges::any_of(*other.values, [&](const Value* rival) {
        return value->type == rival->type && (value->json == rival->json || (value->type & (kArray | kObject)) != 0);
      });
    });
  }
  if (written.values || other.values) {
    const std::vector<const Value*>& listed = written.values ? *written.values : *other.values;
    terms_.spend(listed.size());
    const Shape& unlisted = written.values ? other : written;
    return std::ranges::none_of(listed, [&](const Value* value) { return admits(unlisted, *value); });
  }
  const Types shared = written.written_types() & other.types;
  return shared == 0 || (shared == kObject && objects_differ(written, other, depth));
}

bool Shapes::objects_differ(const Shape& written, const Shape& other, int depth) {
  const auto has_patterns = [](const Subschema* part) { return !part->pattern_properties.empty(); };
  const bool writes_only_names = !written.is_open() && std::ranges::none_of(written.parts, has_patterns);
  const auto values_differ = [&](const std::string& name) {
    if (depth == kMaxDiscriminatorDepth) return false;
    const std::vector<Shape>& rivals = of(property(other, name));
    return std::ranges::all_of(of(property(written, name)), [&](const Shape& value) {
      return std::ranges::all_of(rivals, [&](const Shape& rival) { return excludes(value, rival, depth + 1); });
    });
  };
  return std::ranges::any_of(written.required, values_differ) ||
         std::ranges::any_of(other.required, [&](const std::string& name) {
           terms_.spend(written.names.size() / 4);
           return std::ranges::find(written.names, name) == written.names.end() ? writes_only_names
                                                                                : values_differ(name);
         });
}

}  // namespace caravan::grammar
