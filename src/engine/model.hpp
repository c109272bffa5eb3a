#pragma once

#include <cstdint>
#include <memory>
#include <span>

#include "checkpoint/model_file.hpp"
#include "comm/shm/host_copy.hpp"
#include "engine/engine.hpp"
#include "exchange/exchange.hpp"
#include "models/models.hpp"

namespace lockstep {

/// For a model that is only applied: all of it is frozen, and so stays in the types of its file.
BuildOptions options_for_inference(StoredTypes stored_types);

/// A network with its weights, as all ranks hold it. They call its members together.
class Model {
 public:
  /// `extensions` must outlive it. The kind of loss and any adapter come from the description.
  Model(Engine& engine, ModelDescription description, const Extensions& extensions, BuildOptions options = {},
        const ExchangeOptions& exchange = {});

  Engine& engine() const { return engine_; }
  const ModelDescription& description() const { return description_; }
  const ModelSpec& spec() const { return spec_; }
  const Network& network() const { return network_; }
  const ParameterStore& parameters() const { return *parameters_; }
  /// Only a model that learns has one.
  Exchange& exchange() const { return *exchange_; }
  /// Returns once the latest update has arrived.
  void await_weights() const;

  // All ranks write the same values, and then call `publish`.

  /// Writes the values from `first` on, which are in the parameter's storage and in the order of memory.
  void write(const Parameter& parameter, std::size_t first, std::span<const std::byte> values);
  /// Writes all of its values, which are in the order of a file.
  void write(const Parameter& parameter, std::vector<float> values);
  /// Writes all that is not frozen.
  void write_flat(std::span<const float> weights);
  void publish();

  /// For a model with an adapter, once its base is published: records the base's hash, or refuses a base that does not
  /// have the recorded one.
  void verify_base();

  /// The hash of the weights. Fails unless they are finite, and the same on all ranks.
  std::uint64_t verify_weights() const;

  // One rank may call these alone, once the weights have arrived.

  /// Shows a parameter's values in the order of a file, a piece at a time.
  void read(const Parameter& parameter, const VisitValues& visit) const;
  void save(AtomicFile&& file, std::uint64_t steps) const;

 private:
  void allocate_parameters();
  std::uint64_t verify(std::span<const Parameter> parameters, std::uint64_t hash) const;
  void write_owned(std::size_t first, std::span<const float> values);

  Engine& engine_;
  ModelDescription description_;
  ModelSpec spec_;
  Network network_;
  std::unique_ptr<Exchange> exchange_;
  HostCopy frozen_;  ///< On a CPU.
  std::optional<ParameterStore> parameters_;
};

}  // namespace lockstep
