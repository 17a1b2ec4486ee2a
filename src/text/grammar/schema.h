#pragma once

#include <memory>
#include <optional>

#include "text/jinja/budget.h"
#include "text/json/field.h"

namespace sluice::grammar {

// The types of JSON values, as a set.
using Types = unsigned;
enum : Types {
  kNull = 1,
  kBoolean = 2,
  kInteger = 4,
  kFraction = 8,
  kString = 16,
  kArray = 32,
  kObject = 64,
  kAnyType = 127,
};

Types type_of(const jinja::Value& value);

// All that one value must satisfy: parts of a JSON Schema document, with $ref and allOf followed. Anything
// may throw an Error about a malformed part. A strict schema also refuses each keyword that is not supported,
// by name.
class Schema {
 public:
  // Bounds all the work on a document, or on several.
  using SharedBudget = std::shared_ptr<jinja::Budget>;
  static SharedBudget new_budget();

  Schema(const jinja::Value& document, bool is_strict, SharedBudget budget = new_budget());

  bool is_strict() const;
  // Equal schemas of one document have equal keys.
  std::vector<const void*> key() const;

  // One for each way through its anyOf and oneOf.
  std::vector<Schema> alternatives() const;
  // Of all alternatives together.
  Types possible_types() const;

  // The rest look at an alternative.
  Types types() const;
  // The keyword's values, in the parts that have it.
  std::vector<Field> all(const char* keyword) const;
  // From const and enum, whatever the other keywords say.
  std::optional<jinja::List> listed_values() const;
  // In the document's order, and then those that are only required.
  std::vector<std::string> property_names() const;
  std::vector<std::string> required_names() const;
  // Without a name, of the properties that no part names.
  Schema property(std::optional<std::string_view> name) const;
  Schema item(std::size_t index) const;

 private:
  struct Document;
  struct Part {
    const jinja::Mapping* keywords;
    const jinja::Mapping* base;  // which "#" refers to
  };
  struct Fork {
    const jinja::List* branches;
    const jinja::Mapping* base;
    bool is_exclusive;
  };

  explicit Schema(std::shared_ptr<const Document> document) : document_(std::move(document)) {}
  jinja::Budget& budget() const;
  void add(const jinja::Value& schema, const jinja::Mapping* base);
  void add_reference(std::string_view reference, const jinja::Mapping* base);
  void expand(std::vector<Schema>& found, int depth) const;
  bool excludes(const Schema& other, bool looks_inside) const;

  std::shared_ptr<const Document> document_;
  std::vector<Part> parts_;
  std::vector<Fork> forks_;
  bool is_false_ = false;
};

}  // namespace sluice::grammar
