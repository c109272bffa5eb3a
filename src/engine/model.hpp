#pragma once

#include <cstdint>
#include <memory>
#include <span>

#include "checkpoint/model_file.hpp"
#include "engine/engine.hpp"
#include "exchange/exchange.hpp"
#include "nn/builder.hpp"

namespace lockstep {

/// A network with its weights, as all ranks hold it. They call its members together.
class Model {
 public:
  /// `extensions` must outlive it.
  Model(Engine& engine, ModelDescription description, const Extensions& extensions, const BuildOptions& options = {},
        const ExchangeOptions& exchange = {});

  Engine& engine() const { return engine_; }
  const ModelDescription& description() const { return description_; }
  const Network& network() const { return network_; }
  Exchange& exchange() const { return *exchange_; }

  /// How many losses a sample's gradient sums: one, or one for each token.
  std::size_t losses_a_sample() const { return description_.takes_text() ? description_.features : 1; }

  /// The program's own loss, if it has one. A language model's outputs are losses already, and get their mean. One rank
  /// may call this alone.
  void compute_loss(Backend& backend, const op::ComputeLoss& call) const;

  /// `weights` is a flat buffer on the host, the same on all ranks.
  void set_weights(std::span<const float> weights);

  /// The hash of the weights. Fails unless they are finite, and the same on all ranks.
  std::uint64_t verify_weights() const;

  /// One rank may call this alone, once the weights have been verified.
  void save(AtomicFile&& file, std::uint64_t steps) const;

 private:
  Engine& engine_;
  ModelDescription description_;
  const Extensions& extensions_;
  Network network_;
  std::unique_ptr<Exchange> exchange_;
};

}  // namespace lockstep
