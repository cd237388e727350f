#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "text/grammar/subschema.h"

namespace caravan::grammar {

// What several subschemas ask of one value, once a branch of each union is chosen.
struct Shape {
  Subschemas parts;
  std::vector<std::pair<const Union*, size_t>> exclusive_choices;

  Types types = kAnyType;
  std::optional<std::vector<const Value*>> values;  // that meet every part
  Term strings = Terms::kAnything;
  Range length = {0, kUnbounded};
  std::vector<Bound> bounds;
  Term multiples = Terms::kAnything;
  Range item_count = {0, kUnbounded};
  Range property_count = {0, kUnbounded};
  std::vector<std::string> names;  // of properties, listed or required
  std::set<std::string> required;

  // Without `type`, a schema that lists properties also allows a number, but that is not what its author wants.
  Types written_types() const;
  // Whether properties are written that are neither named nor match a pattern.
  bool is_open() const;
  Subschemas item(size_t index) const;
};

// Works out shapes, and keeps them.
class Shapes {
 public:
  explicit Shapes(Terms& terms) : terms_(terms) {}

  // A value meets all of `schemas` if it has one of these shapes, provided that `check_exclusive` passes.
  const std::vector<Shape>& of(const Subschemas& schemas);
  // Throws unless what is written for one branch of a oneOf never meets another.
  void check_exclusive(const std::vector<Shape>& shapes);

  Subschemas property(const Shape& shape, const std::string& name);
  Term property_names(const Shape& shape);
  // Empty unless every shape lists its values.
  std::optional<std::vector<const Value*>> values(const Subschemas& schemas);

 private:
  void merge(Shape& shape);
  void list_values(Shape& shape);
  bool admits(const Shape& shape, const Value& value);
  bool excludes(const Shape& written, const Shape& other, int depth);
  bool objects_differ(const Shape& written, const Shape& other, int depth);

  Terms& terms_;
  std::map<Subschemas, std::vector<Shape>> known_;
};

}  // namespace caravan::grammar
