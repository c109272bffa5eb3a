#pragma once

#include <cstdint>
#include <memory>
#include <span>

#include "checkpoint/model_file.hpp"
#include "checkpoint/model_writer.hpp"
#include "comm/shm/host_copy.hpp"
#include "engine/engine.hpp"
#include "exchange/exchange.hpp"
#include "exchange/units.hpp"
#include "models/models.hpp"

namespace lockstep {

/// For a model that is only applied: all of it is frozen, and so stays in the types of its file.
BuildOptions options_for_inference(StoredTypes stored_types);

ModelEnd find_end(const ModelDescription& model, const Extensions& extensions, Monitor& monitor);
/// The name of the layer that gives the outputs.
std::string head_of(const ModelDescription& model, const Extensions& extensions, Monitor& monitor);

/// Weights are read and hashed in pieces of this many values. Checkpoints hold those hashes, so it never changes.
inline constexpr std::size_t kWeightsInAPiece = 256 << 10;

/// A network with its weights, as all ranks hold it. They call its members together.
class Model {
 public:
  /// `extensions` must outlive it. The kind of loss and any adapter come from the description.
  Model(Engine& engine, ModelDescription description, const Extensions& extensions, BuildOptions options = {});

  /// Allocates the weights. Before this call the model has none, so that its memory can be planned.
  void allocate(const ExchangeOptions& exchange = {});

  Engine& engine() const { return engine_; }
  const ModelDescription& description() const { return description_; }
  const ModelSpec& spec() const { return spec_; }
  const Network& network() const { return network_; }
  bool has_custom_loss() const { return has_custom_loss_; }
  const ParameterStore& parameters() const { return *parameters_; }
  /// Only a model that learns has one.
  Exchange& exchange() const { return *exchange_; }
  bool is_fully_sharded() const { return exchange_ && exchange_->options().sharding == Sharding::full; }

  /// Every pass needs it, or the exchange, to bring the weights.
  PassListener& weights_listener() const;

  /// Returns once the latest update has arrived.
  void await_weights() const;

  /// As in `Placement`.
  void fetch(const Parameter& parameter) const;
  void serve() const;

  /// The elements of a parameter that this rank writes, in its storage and in the order of memory.
  std::vector<HeldRun> own_shard(const Parameter& parameter) const;

  /// Whether those are all that it has.
  bool has_only_its_shard(const Parameter& parameter) const {
    return is_fully_sharded() && Units::would_hold(network_, parameter);
  }

  // All ranks write the same values, and then call `publish`.

  /// Writes the values from `first` on, which are in the parameter's storage and in the order of memory.
  void write(const Parameter& parameter, std::size_t first, std::span<const std::byte> values);
  /// Writes all of its values, which are in the order of a file.
  void write(const Parameter& parameter, std::vector<float> values);
  void publish();

  /// For a model with an adapter, once its base is published: records the base's hash, or refuses a base that does not
  /// have the recorded one.
  void verify_base() { verify_base(verify(network_.base_parameters(), 0)); }
  void verify_base(std::uint64_t found_hash);

  /// The hash of the weights. Fails unless they are finite, and the same on all ranks.
  std::uint64_t verify_weights() const;

  // Some ranks may call these alone, once the weights have arrived, if all then call `serve`.

  /// Shows a parameter's values in the order of a file, a piece at a time.
  void read(const Parameter& parameter, const VisitValues& visit) const;
  ModelContents contents(std::uint64_t steps) const;

 private:
  std::uint64_t verify(std::span<const Parameter> parameters, std::uint64_t hash) const;

  Engine& engine_;
  ModelDescription description_;
  ModelSpec spec_;
  bool has_custom_loss_;
  Network network_;
  std::unique_ptr<Exchange> exchange_;
  HostCopy frozen_;  ///< On a CPU.
  std::optional<ParameterStore> parameters_;
};

}  // namespace lockstep
