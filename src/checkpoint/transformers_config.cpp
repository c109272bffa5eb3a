#include "checkpoint/transformers_config.hpp"

#include <fmt/ranges.h>

#include <algorithm>

#include "checkpoint/safetensors.hpp"
#include "core/error.hpp"

namespace lockstep {
namespace {

SortedJson::json_pointer pointer_to(std::string_view path) {
  return SortedJson::json_pointer(fmt::format("/{}", path));
}

/// For each key that lockstep has no setting for, the values that it implements. Null stands for its absence.
SortedJson implemented_values(const Architecture& architecture) {
  SortedJson values = SortedJson::parse(R"({"quantization_config": [], "auto_map": [],
                                            "pruned_heads": [{}], "is_causal": [true]})");
  values.update(SortedJson::parse(architecture.hub_constants));
  return values;
}

// transformers 5 has rope_theta and the scaling together, under rope_parameters. The older key wins over that.
SortedJson in_older_form(SortedJson config) {
  if (config["rope_scaling"].empty()) config["rope_scaling"] = config.value("rope_parameters", SortedJson());
  if (config.contains(pointer_to("rope_scaling/rope_theta")))
    config["rope_theta"] = config["rope_scaling"]["rope_theta"];
  return config;
}

// As in transformers 5, the original length at the top wins, and the model's own stands in for a missing one.
void complete_rope_scaling(SortedJson& config, const std::string& file) {
  constexpr const char* kLength = "original_max_position_embeddings";
  SortedJson& scaling = config["rope_scaling"];
  if (!scaling.is_object() || scaling.value("rope_type", scaling.value("type", "default")) == "default") {
    config.erase("rope_scaling");
    return;
  }
  if (!config[kLength].is_null()) scaling[kLength] = config[kLength];
  if (scaling[kLength].is_null()) scaling[kLength] = config["max_position_embeddings"];
  for (const char* const key : {"factor", "low_freq_factor", "high_freq_factor"}) {
    if (scaling[key].is_null())
      refuse("{} asks for Llama 3's scaling of the rotary positions, and lacks its {}", file, key);
  }
}

void refuse_unimplemented(const SortedJson& config, const Architecture& architecture, const std::string& file) {
  const SortedJson implemented = implemented_values(architecture);
  for (const auto& [path, values] : implemented.items()) {
    const SortedJson value = config.contains(pointer_to(path)) ? config[pointer_to(path)] : SortedJson();
    const auto is_implemented = [&values = values](const SortedJson& one) {
      return std::find(values.begin(), values.end(), one) != values.end();
    };
    if (value.is_null() || is_implemented(value) ||
        (value.is_array() && std::all_of(value.begin(), value.end(), is_implemented)))
      continue;
    refuse("{} has the {} {}, which lockstep does not implement", file, path.substr(path.find('/') + 1),
           printable(value.dump(), 200));
  }
}

}  // namespace

TransformerSpec spec_in_config(const SortedJson& given, const std::string& file) {
  const std::string type = given.at("model_type");
  const Architecture* const architecture = find_architecture(type);
  if (architecture == nullptr) {
    std::vector<std::string_view> names;
    for (const Architecture& known : architectures()) names.push_back(known.name);
    refuse("{} has the model_type '{}'; lockstep has {}, and timm's resnet18, resnet34 and resnet50", file, type,
           fmt::join(names, ", "));
  }
  TransformerSpec spec(*architecture);
  SortedJson config = SortedJson::parse(architecture->hub_defaults);
  config.update(in_older_form(given));
  refuse_unimplemented(config, *architecture, file);
  complete_rope_scaling(config, file);
  for (const Setting& key : architecture->settings) {
    const std::string_view path =
        !key.hub_alias.empty() && config.contains(key.hub_alias) ? key.hub_alias : key.hub_key;
    if (!config.contains(pointer_to(path))) continue;
    const SortedJson& value = config[pointer_to(path)];
    if (value.is_null()) continue;
    if (!value.is_number() && !value.is_boolean())
      refuse("{} has the {} {}, which must be {}", file, path, printable(value.dump(), 200),
             key.kind == Setting::Kind::flag ? "true or false" : "a number");
    spec.set(key.name, value.is_boolean() ? (value == true ? 1 : 0) : value.get<double>(), file);
  }
  return spec;
}

SortedJson config_of(const TransformerSpec& spec, Storage storage) {
  SortedJson config{{"model_type", spec.architecture().name},
                    {"architectures", {spec.architecture().hub_class}},
                    {"torch_dtype", name_of(element_type_of(storage))}};
  const SortedJson hub_defaults = SortedJson::parse(spec.architecture().hub_defaults);
  if (spec.has("rope-factor")) config["rope_scaling"]["rope_type"] = "llama3";
  for (const Setting& key : spec.architecture().settings) {
    if (!key.has_default() && !spec.has(key.name)) {
      // transformers would take its own default for a key that is missing.
      if (hub_defaults.contains(key.hub_key)) config[pointer_to(key.hub_key)] = nullptr;
      continue;
    }
    SortedJson& value = config[pointer_to(key.hub_key)] = spec.real(key.name);
    if (key.kind == Setting::Kind::count) value = spec.count(key.name);
    if (key.kind == Setting::Kind::flag) value = spec.real(key.name) != 0;
  }
  return config;
}

}  // namespace lockstep
