#include "engine/model.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <utility>

#include "cluster/agree.hpp"
#include "core/error.hpp"
#include "core/hash.hpp"
#include "core/text.hpp"
#include "models/models.hpp"
#include "nn/custom_parts.hpp"

namespace lockstep {
namespace {

std::vector<EmbeddedColumn> embedded_in(const Encoding& encoding) {
  std::vector<EmbeddedColumn> columns;
  for (const InputColumn& column : encoding.columns) {
    if (column.vocabulary)
      columns.push_back({column.name, 1 + column.vocabulary->size, column.vocabulary->vector_width});
  }
  return columns;
}

}  // namespace

Model::Model(Engine& engine, ModelDescription description, const Extensions& extensions, const BuildOptions& options,
             const ExchangeOptions& exchange)
    : engine_(engine),
      description_(std::move(description)),
      extensions_(extensions),
      network_(build_network(parse_model(description_.layers),
                             {description_.input(), description_.task.outputs, description_.encoding.sparse,
                              &extensions, &engine.job(), embedded_in(description_.encoding)},
                             options)) {
  engine.computing("building the model");
  engine.memory().reserve(static_cast<double>(network_.flat_size() * sizeof(float)), "the model's weights");
  exchange_ = engine.make_exchange(network_, exchange);
}

void Model::compute_loss(Backend& backend, const op::ComputeLoss& call) const {
  if (const ConstMatrix losses = call.outputs; description_.takes_text()) {
    return backend.run(
        op::AveragePool{{losses.data, losses.rows, {1, losses.columns}}, {call.row_losses, losses.rows, 1}});
  }
  extensions_.loss ? run_custom_loss(extensions_.loss, call, engine_.job()) : backend.run(call);
}

void Model::set_weights(std::span<const float> weights) {
  for (const Range range : exchange_->owned()) engine_.write(slice(exchange_->weights(), range), slice(weights, range));
  exchange_->publish();
  exchange_->await_weights();
}

std::uint64_t Model::verify_weights() const {
  engine_.computing("checking the weights");
  exchange_->await_weights();
  std::uint64_t hash = 0;
  const Parameter* overflowed = nullptr;
  for (const Parameter& parameter : network_.parameters()) {
    const auto take_in = [&](std::span<const float> piece) {
      hash = hash_bytes(std::as_bytes(piece), hash);
      if (!std::ranges::all_of(piece, [](float weight) { return std::isfinite(weight); })) overflowed = &parameter;
    };
    std::span<const float> values = slice(exchange_->weights(), parameter.range);
    std::vector<float> in_file_order;  // Only the host has transposed tensors.
    if (parameter.is_transposed) {
      in_file_order = engine_.read(values);
      parameter.to_file_order(in_file_order);
      values = in_file_order;
    }
    engine_.read(values, take_in);
  }
  agree(engine_.job(), "weights", std::array{Fact{"their hash", format_hash(hash)}},
        "Suspect the memory or the CPU of the odd host, or libraries that differ between hosts.");
  if (overflowed != nullptr) {
    throw_error(FailureKind::non_finite, "an update made {} overflow; lower --lr", overflowed->name);
  }
  return hash;
}

void Model::save(AtomicFile&& file, std::uint64_t steps) const {
  save_model(std::move(file), description_, network_.parameters(), engine_.read(exchange_->weights()), steps,
             engine_.job());
}

}  // namespace lockstep
