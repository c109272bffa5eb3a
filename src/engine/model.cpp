#include "engine/model.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <functional>
#include <utility>

#include "cluster/agree.hpp"
#include "core/conversion.hpp"
#include "core/error.hpp"
#include "core/hash.hpp"
#include "core/text.hpp"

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

ModelContext context_of(const ModelDescription& model) {
  return {model.input(), model.task.outputs, model.encoding.sparse, embedded_in(model.encoding)};
}

Network network_for(Engine& engine, const ModelSpec& spec, const ModelDescription& model, const Extensions& extensions,
                    BuildOptions options) {
  if (model.adapter) options.lora = model.adapter->lora;
  options.loss.kind = model.task.loss;
  options.extensions = &extensions;
  options.monitor = &engine.job();
  options.activity = &engine.activity();
  options.logit_multiple = engine.backend().preferences().logit_multiple;
  if (!engine.backend().preferences().reads_f16)
    std::erase_if(options.stored_types, [](const auto& entry) { return entry.second == Storage::f16; });
  return build_network(spec, context_of(model), options);
}

}  // namespace

ModelEnd find_end(const ModelDescription& model, const Extensions& extensions, Monitor& monitor) {
  return find_end(parse_model(model.layers), context_of(model), {.extensions = &extensions, .monitor = &monitor});
}

std::string head_of(const ModelDescription& model, const Extensions& extensions, Monitor& monitor) {
  return names_custom_model(model.layers) ? find_end(model, extensions, monitor).head
                                          : parse_model(model.layers).head();
}

BuildOptions options_for_inference(StoredTypes stored_types) {
  return {.is_frozen = [](std::string_view) { return true; }, .stored_types = std::move(stored_types)};
}

Model::Model(Engine& engine, ModelDescription description, const Extensions& extensions, BuildOptions options)
    : engine_(engine),
      description_(std::move(description)),
      spec_(parse_model(description_.layers)),
      has_custom_loss_(extensions.loss != nullptr),
      network_(network_for(engine, spec_, description_, extensions, std::move(options))) {}

void Model::allocate(const ExchangeOptions& exchange) {
  engine_.computing("building the model");
  if (network_.flat_size() > 0)
    exchange_ = std::make_unique<Exchange>(engine_.job(), network_, engine_.backend(), engine_.collective(), exchange);
  const auto locate = [&](const Parameter& parameter) {
    return exchange_ ? exchange_->place_of(parameter) : std::nullopt;
  };

  std::size_t bytes = 0;
  for (const Parameter& parameter : network_.parameters())
    bytes += locate(parameter) ? 0 : ParameterStore::frozen_bytes({&parameter, 1});
  const bool is_on_host = !engine_.backend().device_share();
  const auto share = static_cast<double>(bytes) / (is_on_host ? engine_.ranks_on_host() : 1);
  engine_.backend_memory().reserve(share, "the model's frozen weights");
  if (is_on_host && bytes > 0) {
    frozen_ = allocate_host_copy(engine_.job(), bytes);
    if (frozen_.sharers == 1)
      engine_.memory().reserve(static_cast<double>(bytes) - share, "a copy of the frozen weights");
  }
  std::byte* next = frozen_.memory.as<std::byte>().data();
  parameters_.emplace(network_.parameters(), locate, [&](std::size_t size) {
    return is_on_host ? Buffer(std::exchange(next, next + size), size, [](std::byte*) {})
                      : engine_.backend().allocate(size);
  });
}

PassListener& Model::weights_listener() const {
  static PassListener nobody;
  return exchange_ ? exchange_->placement() : nobody;
}

void Model::await_weights() const {
  if (exchange_) exchange_->placement().await_weights();
}

void Model::fetch(const Parameter& parameter) const {
  if (exchange_) exchange_->placement().fetch(parameter);
}

void Model::serve() const {
  if (exchange_) exchange_->placement().serve();
}

std::vector<HeldRun> Model::own_shard(const Parameter& parameter) const {
  if (!parameter.is_frozen()) return held_of(exchange_->held_weights(), parameter.range);
  if (has_only_its_shard(parameter)) return exchange_->placement().shard_of_frozen(parameter);
  if (!frozen_.is_written_here) return {};
  return {{{0, parameter.size()}, parameters_->values(parameter.id).data}};
}

void Model::write(const Parameter& parameter, std::size_t first, std::span<const std::byte> values) {
  const std::size_t size = bytes_of(parameter.storage);
  for (const HeldRun& run : own_shard(parameter)) {
    const Range range = overlap(run.range, {first, first + values.size() / size});
    if (range.empty()) continue;
    std::byte* const target = reinterpret_cast<std::byte*>(run.values) + (range.begin - run.range.begin) * size;
    engine_.backend().upload({target, range.size() * size}, [&](std::span<std::byte> bytes) {
      std::copy_n(&values[(range.begin - first) * size], bytes.size(), bytes.begin());
    });
  }
}

void Model::write(const Parameter& parameter, std::vector<float> values) {
  parameter.from_file_order(values);
  if (parameter.storage == Storage::fp32) return write(parameter, 0, std::as_bytes(std::span(values)));
  std::vector<std::byte> narrowed(bytes_of(parameter.storage, values.size()));
  narrow(values, parameter.storage, narrowed.data());
  write(parameter, 0, narrowed);
}

void Model::publish() {
  if (exchange_) exchange_->placement().publish();
  await_weights();
  engine_.job().barrier("setting the weights");  // The first rank of a host may still be writing the frozen ones.
}

void Model::read(const Parameter& parameter, const VisitValues& visit) const {
  fetch(parameter);
  const ConstMatrix stored = parameters_->values(parameter.id);
  if (parameter.is_transposed) {
    std::vector<float> values = engine_.read(stored.values());
    parameter.to_file_order(values);
    return for_each_run(values.size(), kWeightsInAPiece, [&](Range piece) { visit(slice(std::span(values), piece)); });
  }
  std::vector<float> values;
  for_each_run(stored.size(), kWeightsInAPiece, [&](Range piece) {
    values.resize(piece.size());
    const Range bytes{bytes_of(stored.storage, piece.begin), bytes_of(stored.storage, piece.end)};
    std::span<float> rest = values;
    engine_.read_bytes(slice(parameters_->bytes(parameter.id), bytes), [&](std::span<const std::byte> part) {
      const std::size_t count = part.size() / bytes_of(stored.storage);
      widen(stored.storage, part.data(), std::exchange(rest, rest.subspan(count)).first(count));
    });
    visit(values);
  });
}

void Model::verify_base(std::uint64_t found_hash) {
  AdapterDescription& adapter = description_.adapter.value();
  const std::string hash = format_hash(found_hash);
  if (!adapter.base_hash.empty() && adapter.base_hash != hash) {
    refuse(
        "{} is not the base that the adapter was trained on: its weights have the hash {}, and not {}; give that one "
        "as --base",
        adapter.base_path, hash, adapter.base_hash);
  }
  adapter.base_hash = hash;
}

// A base never changes, so its hash stands for it.
std::uint64_t Model::verify_weights() const {
  return verify(network_.saved_parameters(), description_.adapter ? hash_text(description_.adapter->base_hash) : 0);
}

std::uint64_t Model::verify(std::span<const Parameter> parameters, std::uint64_t hash) const {
  engine_.computing("checking the weights");
  await_weights();
  const Parameter* overflowed = nullptr;
  for (const Parameter& parameter : parameters) {
    read(parameter, [&](std::span<const float> piece) {
      hash = hash_bytes(std::as_bytes(piece), hash);
      if (!all_finite(piece)) overflowed = &parameter;
    });
  }
  agree(engine_.job(), "weights", std::array{Fact{"their hash", format_hash(hash)}},
        "Suspect the memory or the CPU of the odd host, or libraries that differ between hosts.");
  if (overflowed != nullptr) {
    throw_error(FailureKind::non_finite, "an update made {} overflow; lower --lr", overflowed->name);
  }
  return hash;
}

ModelContents Model::contents(std::uint64_t steps) const {
  return {description_, network_.saved_parameters(), std::bind_front(&Model::read, this), steps};
}

}  // namespace lockstep
