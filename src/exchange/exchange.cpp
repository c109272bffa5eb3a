#include "exchange/exchange.hpp"

#include <fmt/format.h>

#include "core/text.hpp"
#include "exchange/ordered_reducer.hpp"
#include "exchange/sparse_reducer.hpp"

namespace lockstep {
namespace {

std::unique_ptr<Placement> make_placement(const PlacementParts& parts, const ExchangeOptions& options) {
  if (options.sharding == Sharding::full) return make_fully_sharded(parts);
  if (options.sharding == Sharding::optimizer) return make_sharded_optimizer(parts);
  return make_replicated(parts, options.delay > 0);
}

}  // namespace

std::string ExchangeOptions::description(const Network& network) const {
  const bool is_sparse = !network.sparse_tensors().empty();
  std::string text = sharding == Sharding::full        ? "its state and the weights are sharded over the ranks (ZeRO-3)"
                     : sharding == Sharding::optimizer ? "its state is sharded over the ranks (ZeRO-1)"
                     : is_sparse                       ? "each rank updates the weights that a batch touches"
                                                       : "each rank updates all weights";
  if (is_sparse && sharding != Sharding::none) text += ", but for the sparse tensors";
  if (delay > 0) text += fmt::format(", {} late", format_count(delay, "step"));
  if (pieces > 0) text += fmt::format("; reproducible, adding {} pieces of each batch in a fixed order", pieces);
  return text;
}

Exchange::Exchange(Job& job, const Network& network, Backend& backend, Collective& collective,
                   const ExchangeOptions& options)
    : options_(options),
      network_(network),
      backend_(backend),
      times_(options.carries_times ? job.size() : 0),
      steps_(options.steps_kept()),
      current_(steps_.data()) {
  const PlacementParts parts{job, network, backend, collective, options.pieces == 0};
  placement_ = make_placement(parts, options);
  if (!network.sparse_tensors().empty()) {
    sparse_ = std::make_unique<SparseReducer>(parts, options.pieces);
    sparse_weights_ = allocate_host(network.sparse_floats() * sizeof(float));
    held_weights_.push_back({{0, network.sparse_floats()}, sparse_weights().data()});
  }
  const std::vector<HeldRun> dense = placement_->owned();
  held_weights_.insert(held_weights_.end(), dense.begin(), dense.end());

  const std::size_t sums_bytes = sizeof(StepSums) + (times_ + (sparse_ ? sparse_->count_floats() : 0)) * sizeof(float);
  for (Step& step : steps_) {
    step.reducer = parts.makes_reducer ? placement_->make_reducer(sums_bytes)
                                       : make_ordered_reducer(parts, sums_bytes, options.pieces, options.threads);
    for (const HeldRun& run : dense) step.owned.push_back({run.range, run.values, step.reducer->sum_of(run)});
    if (options.delay > 0) step.weights_seen = backend.allocate(network.flat_size() * sizeof(float));
  }
}

Exchange::~Exchange() = default;

std::optional<ParameterStore::Place> Exchange::place_of(const Parameter& parameter) const {
  if (!parameter.is_frozen() && parameter.range.begin < network_.sparse_floats())
    return ParameterStore::Place{&sparse_weights()[parameter.range.begin]};
  std::optional<ParameterStore::Place> place = placement_->place_of(parameter);
  // Each piece has all its gradients, wherever the weights lie.
  if (place && !parameter.is_frozen() && options_.pieces > 0)
    place->gradient_offset = parameter.range.begin - network_.sparse_floats();
  return place;
}

bool Exchange::has_one_owner(const Parameter& parameter) const {
  return options_.sharding != Sharding::none && parameter.range.begin >= network_.sparse_floats();
}

void Exchange::assign_shards(const Partition& partition, int rank, std::vector<BatchShard>& batch_shards) {
  current_->reducer->assign_shards(partition, rank, batch_shards);
  if (sparse_) sparse_->assign_shards(partition, batch_shards);
}

void Exchange::before_node(std::size_t node, bool is_backward) {
  placement_->before_node(node, is_backward);
  if (latest_sent_ != nullptr) latest_sent_->reducer->poll();
}

std::span<float> Exchange::sparse_counts() const { return {times().data() + times_, sparse_->count_floats()}; }

void Exchange::send() {
  if (sparse_) sparse_->offer_counts(sparse_counts());
  current_->reducer->send();
  if (options_.delay == 0) return;
  latest_sent_ = current_;
  backend_.copy(current_->weights_seen.floats(), held_weights_.front().values);
}

void Exchange::reduce() {
  current_->reducer->reduce();
  if (sparse_) sparse_->reduce(sparse_counts(), sums()->gradient_squares);
}

std::span<const SparseGradient> Exchange::sparse_gradients() const {
  return sparse_ ? sparse_->total() : std::span<SparseGradient>();
}

void Exchange::rewind_to(std::uint64_t step) {
  placement_->await_weights();
  select_step(step);
  if (latest_sent_ == nullptr) return;
  latest_sent_->reducer->reduce();
  backend_.copy(held_weights_.front().span(), current_->weights_seen.floats().data());
  backend_.weights_changed(held_weights_.front().span());
}

std::vector<NamedState> Exchange::state(std::uint64_t steps) const {
  std::vector<NamedState> all;
  for (std::size_t age = 1; age <= options_.delay; ++age) {
    const Step& step = steps_[(steps + steps_.size() - age) % steps_.size()];
    all.push_back({fmt::format("in_flight_{}", age), {{network_.dense_range(), step.reducer->gradients().data()}}});
  }
  return all;
}

}  // namespace lockstep
