#pragma once

// Low-rank adaptation, as PEFT has it: y = base(x) + scale * B * A * dropout(x).

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace lockstep {

struct Adapter;
struct Graph;
class Network;

// An adapter's tensors have PEFT's names: this prefix, their layer's name, and one of the suffixes.
inline constexpr std::string_view kAdapterPrefix = "base_model.model.";
inline constexpr std::string_view kLoraASuffix = ".lora_A.weight";
inline constexpr std::string_view kLoraBSuffix = ".lora_B.weight";
inline constexpr std::string_view kTokenRowsSuffix = ".token_adapter.trainable_tokens_delta";
inline constexpr std::size_t kMaxTrainableTokens = 4096;
inline constexpr std::size_t kMaxLoraRank = 4096;

struct LoraConfig {
  std::size_t rank = 8;
  double alpha = 8;
  double dropout = 0;
  bool is_rank_stabilized = false;   ///< rsLoRA, which divides alpha by the rank's square root.
  std::vector<std::string> targets;  ///< Empty for all linear layers.
  /// The tokens whose rows in the embedding learn whole, such as new ones. They ascend.
  std::vector<std::int32_t> trainable_tokens;
  bool trains_tokens_of_head = true;  ///< Their rows in a head that is not tied learn too.
  bool trains_head =
      false;  ///< A classifier's head learns whole, and is saved with the adapter, as in modules_to_save.

  float scale() const;
  /// Whether the numbers are in their ranges.
  bool is_valid() const;
};

inline std::string_view without_adapter_prefix(std::string_view tensor) {
  return tensor.substr(tensor.starts_with(kAdapterPrefix) ? kAdapterPrefix.size() : 0);
}

/// Whether `target` is the name of `layer`, or what follows one of its dots.
bool names_layer(std::string_view target, std::string_view layer);

/// Gives an adapter to each linear layer that `config` names, all of which are frozen. It adds no node, so the keys of
/// the model's own dropout stay as they were. Refuses a target that names no such layer.
void add_lora(Graph& graph, const LoraConfig& config, bool learns);

/// The shortest list of targets that names just the network's adapted layers.
std::vector<std::string> lora_targets_of(const Network& network);

/// Adds scale * B * A to the weights of the adapter's layer. All are on the host.
void merge_adapter(const Adapter& adapter, const LoraConfig& config, std::span<const float> a, std::span<const float> b,
                   std::span<float> weights);

}  // namespace lockstep
