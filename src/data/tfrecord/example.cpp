#include "data/tfrecord/example.hpp"

#include <algorithm>
#include <protozero/pbf_reader.hpp>

namespace lockstep {
namespace {

using protozero::pbf_reader;
using Wire = protozero::pbf_wire_type;

pbf_reader reader_of(std::string_view message) { return {message.data(), message.size()}; }

std::string_view view_in(pbf_reader& reader) {
  const protozero::data_view view = reader.get_view();
  return {view.data(), view.size()};
}

// In example.proto and feature.proto, every message's repeated or only field is number 1.
template <class Visit>
void for_each_part(std::string_view message, const Visit& visit) {
  for (pbf_reader reader = reader_of(message); reader.next(1, Wire::length_delimited);) visit(view_in(reader));
}

// A Feature's field is 1, 2 or 3, in the order of `Kind`.
void parse_value(std::string_view message, ExampleFeature& feature) {
  for (pbf_reader reader = reader_of(message); reader.next();) {
    if (reader.wire_type() != Wire::length_delimited || reader.tag() > 3) {
      reader.skip();
      continue;
    }
    feature.kind = static_cast<ExampleFeature::Kind>(reader.tag());
    feature.list = view_in(reader);
  }
}

ExampleFeature parse_entry(std::string_view entry) {
  ExampleFeature feature;
  for_each_part(entry, [&](std::string_view key) { feature.name = key; });
  for (pbf_reader reader = reader_of(entry); reader.next(2, Wire::length_delimited);)
    parse_value(view_in(reader), feature);
  return feature;
}

// A writer may pack the numbers or not.
template <class Value, class Packed>
void read_numbers(std::string_view list, std::vector<Value>& values, Wire wire, Value (pbf_reader::*get_one)(),
                  const Packed& get_packed) {
  values.clear();
  for (pbf_reader reader = reader_of(list); reader.next(1);) {
    if (reader.wire_type() == wire) {
      values.push_back((reader.*get_one)());
    } else if (reader.wire_type() == Wire::length_delimited) {
      for (const Value value : get_packed(reader)) values.push_back(value);
    } else {
      throw protozero::unknown_pbf_wire_type_exception();
    }
  }
}

}  // namespace

void ExampleFeature::read(std::vector<std::string_view>& values) const {
  values.clear();
  for_each_part(list, [&](std::string_view value) { values.push_back(value); });
}

void ExampleFeature::read(std::vector<float>& values) const {
  read_numbers(list, values, Wire::fixed32, &pbf_reader::get_float,
               [](pbf_reader& in) { return in.get_packed_float(); });
}

void ExampleFeature::read(std::vector<std::int64_t>& values) const {
  read_numbers(list, values, Wire::varint, &pbf_reader::get_int64,
               [](pbf_reader& in) { return in.get_packed_int64(); });
}

void parse_example(std::string_view record, std::vector<ExampleFeature>& features) {
  features.clear();
  for_each_part(record, [&](std::string_view map) {
    for_each_part(map, [&](std::string_view entry) { features.push_back(parse_entry(entry)); });
  });
  // Of a name that comes twice, the last counts, and so comes first here.
  std::ranges::reverse(features);
  std::ranges::stable_sort(features, {}, &ExampleFeature::name);
  const auto same_name = [](const ExampleFeature& one, const ExampleFeature& other) { return one.name == other.name; };
  features.erase(std::unique(features.begin(), features.end(), same_name), features.end());
}

}  // namespace lockstep
