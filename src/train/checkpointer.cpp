#include "train/checkpointer.hpp"

#include <fmt/format.h>

#include <fmt/ranges.h>
#include <algorithm>
#include <map>

#include "core/conversion.hpp"
#include "core/error.hpp"
#include "core/text.hpp"
#include "optim/optimizer.hpp"
#include "train/early_stopping.hpp"

namespace lockstep {
namespace {

std::byte* address_in(const HeldRun& run, std::size_t element, std::size_t element_bytes) {
  return reinterpret_cast<std::byte*>(run.values) + (element - run.range.begin) * run.stride * element_bytes;
}

void require_tensors(const Checkpoint& checkpoint, std::span<const CheckpointEntry> entries) {
  TensorsByName stored;
  for (const StoredTensor& tensor : checkpoint.tensors()) stored[tensor.name] = &tensor;
  for (const CheckpointEntry& entry : entries) {
    const auto tensor = stored.find(entry.name);
    if (tensor == stored.end() || tensor->second->type != element_type_of(storage_for(tensor->second->type)))
      refuse("{} lacks the tensor {}, or has it in another type", checkpoint.name(), entry.name);
    if (tensor->second->shape != entry.parameter->shape) {
      refuse("{} holds {} with the shape [{}], but the model needs [{}]", checkpoint.name(), entry.name,
             fmt::join(tensor->second->shape, ", "), fmt::join(entry.parameter->shape, ", "));
    }
    stored.erase(tensor);
  }
  // A program's model may have lost a layer since, whose weights the next save would throw away.
  for (const auto& entry : stored) {
    if (!entry.first.starts_with(kRunStatePrefix))
      refuse("{} has the tensor {}, for which the model has no place; restore that layer, or choose another --out",
             checkpoint.name(), entry.first);
  }
}

}  // namespace

std::vector<std::string> buffer_names(const TrainOptions& options) {
  std::vector<std::string> names{""};
  for (const std::string_view name : state_names_of(options.optimizer)) names.emplace_back(name);
  for (std::size_t age = 1; age <= options.staleness; ++age) names.push_back(fmt::format("in_flight_{}", age));
  if (options.patience) names.emplace_back(kBestWeightsName);
  return names;
}

Checkpointer::Checkpointer(Model& model, CheckpointLayout layout, States states, bool takes_snapshot)
    : model_(model),
      layout_(std::move(layout)),
      entries_(entries_of(layout_)),
      states_(std::move(states)),
      takes_snapshot_(takes_snapshot) {}

Checkpointer::Held Checkpointer::held(const CheckpointEntry& entry, std::span<const NamedState> states) const {
  const Parameter& parameter = *entry.parameter;
  if (entry.buffer > 0) {
    const NamedState& state = *std::ranges::find(states, layout_.buffers[entry.buffer], &NamedState::name);
    return {held_of(state.held, parameter.range), !model_.exchange().has_one_owner(parameter), state.is_on_host};
  }
  if (model_.has_only_its_shard(parameter)) return {model_.own_shard(parameter), false};
  return {{{{0, parameter.size()}, model_.parameters().values(parameter.id).data}}};
}

void Checkpointer::copy_out(const Held& held, Storage storage, Range elements, std::span<std::byte> target) const {
  const std::size_t size = bytes_of(storage);
  const bool is_on_host = held.is_on_host || model_.engine().backend().streams() == nullptr;
  for (const HeldRun& run : held.runs) {
    const Range shared = overlap(run.range, elements);
    if (shared.empty()) continue;
    std::byte* next = &target[(shared.begin - elements.begin) * size];
    if (!is_on_host) {
      model_.engine().read_bytes({address_in(run, shared.begin, size), shared.size() * size},
                                 [&](std::span<const std::byte> part) { next = std::ranges::copy(part, next).out; });
      continue;
    }
    const std::size_t at_once = run.stride == 1 ? shared.size() : 1;
    for (std::size_t at = shared.begin; at < shared.end; at += at_once)
      next = std::copy_n(address_in(run, at, size), at_once * size, next);
  }
}

// Sharded state is gathered by an all-reduce of integers: a value's owner gives its bits and all other ranks give 0,
// so the sum is exact.
void Checkpointer::emit(const EntrySlice& slice, const Held& held, bool gathers, const CheckpointStore::Sink& sink) {
  if (!gathers && !sink) return;
  const Parameter& parameter = *slice.entry->parameter;
  for_each_run(slice.elements.size(), parameter.is_transposed ? parameter.size() : kWeightsInAPiece, [&](Range piece) {
    if (gathers) scratch_.clear();
    scratch_.resize(piece.size());
    const std::span bytes =
        std::as_writable_bytes(std::span(scratch_)).first(bytes_of(parameter.storage, piece.size()));
    copy_out(held, parameter.storage, {slice.elements.begin + piece.begin, slice.elements.begin + piece.end}, bytes);
    if (gathers) {
      model_.engine().job().all_reduce(std::span(reinterpret_cast<std::uint32_t*>(scratch_.data()), scratch_.size()),
                                       "gathering the optimizer's state");
    }
    parameter.to_file_order(scratch_);
    if (sink) sink(bytes);
    model_.engine().job().progress();
  });
}

// What all ranks hold whole is left to rank 0.
std::vector<EntrySlice> Checkpointer::own_slices(std::span<const NamedState> states) const {
  std::vector<EntrySlice> slices;
  for (const CheckpointEntry& entry : entries_) {
    const Held own = held(entry, states);
    if (own.is_whole && model_.engine().job().rank() != 0) continue;
    for (const HeldRun& run : own.runs) {
      if (!run.range.empty()) slices.push_back({&entry, run.range});
    }
  }
  return slices;
}

void Checkpointer::stage(const RunPosition& position, CheckpointStore& store) {
  model_.await_weights();
  const std::vector<NamedState> states = states_(position.steps);
  const bool has_parts = model_.is_fully_sharded();
  std::vector<EntrySlice> slices;
  if (has_parts) slices = own_slices(states);
  for (const CheckpointEntry& entry : std::span(entries_).first(has_parts ? 0 : entries_.size()))
    slices.push_back({&entry, {0, entry.parameter->size()}});

  const std::string header = has_parts ? part_header(slices) : whole_checkpoint_header(layout_, position);
  CheckpointStore::Contents contents{header.size()};
  for (const EntrySlice& slice : slices)
    contents.bytes += bytes_of(slice.entry->parameter->storage, slice.elements.size());
  contents.produce = [&](const CheckpointStore::Sink& sink) {
    model_.engine().computing("copying a checkpoint");
    if (sink) sink(std::as_bytes(std::span(header)));
    for (const EntrySlice& slice : slices) {
      const Held own = held(*slice.entry, states);
      emit(slice, own, !has_parts && !own.is_whole, sink);
    }
  };
  if (!has_parts) return store.stage_whole(position.steps, contents, takes_snapshot_);
  store.stage_parts(position.steps, contents, takes_snapshot_,
                    [this, position](std::span<const std::uint64_t> checksums) {
                      return manifest_header(layout_, position, checksums);
                    });
}

void Checkpointer::copy_in(const CheckpointEntry& entry, std::span<const NamedState> states, std::size_t first,
                           std::span<const std::byte> values) {
  if (entry.buffer == 0) return model_.write(*entry.parameter, first, values);
  const Held own = held(entry, states);
  const std::span floats(reinterpret_cast<const float*>(values.data()), values.size() / sizeof(float));
  for (const HeldRun& run : held_of(own.runs, {first, first + floats.size()})) {
    if (!own.is_on_host) model_.engine().write(run.span(), slice(floats, run.range));
    for (std::size_t i = 0; own.is_on_host && i < run.range.size(); ++i)
      run.values[i * run.stride] = floats[run.range.begin + i];
  }
}

void Checkpointer::restore(const FoundCheckpoint& found) {
  const Checkpoint& checkpoint = found.checkpoint;
  Job& job = model_.engine().job();
  std::vector<CheckpointEntry> entries = entries_;
  // --resume-from may add --patience.
  std::erase_if(entries, [&](const CheckpointEntry& entry) {
    return layout_.buffers[entry.buffer] == kBestWeightsName && !checkpoint.position().best;
  });
  require_tensors(checkpoint, entries);
  const std::vector<NamedState> states = states_(checkpoint.position().steps);
  const StoredTypes types = checkpoint.stored_types();
  std::map<std::string, const CheckpointEntry*> wanted;
  for (const CheckpointEntry& entry : entries) wanted[entry.name] = &entry;

  std::vector<float> floats;
  std::vector<std::byte> bytes;
  found.read(job, [&](const std::string& name, std::size_t first, std::span<const std::byte> stored) {
    if (!wanted.contains(name)) return;
    model_.engine().computing("restoring a checkpoint");
    const CheckpointEntry& entry = *wanted.at(name);
    const Parameter& parameter = *entry.parameter;
    const Storage storage = types.contains(name) ? types.at(name) : Storage::fp32;
    if (storage == parameter.storage && !parameter.is_transposed) return copy_in(entry, states, first, stored);

    // A transposed tensor is collected whole, and a device may keep a frozen one in another type.
    const std::size_t count = stored.size() / bytes_of(storage);
    floats.resize(parameter.is_transposed ? parameter.size() : count);
    widen(storage, stored.data(), std::span(floats).subspan(parameter.is_transposed ? first : 0, count));
    if (parameter.is_transposed && first + count < parameter.size()) return;
    parameter.from_file_order(floats);
    bytes.resize(bytes_of(parameter.storage, floats.size()));
    narrow(floats, parameter.storage, bytes.data());
    copy_in(entry, states, parameter.is_transposed ? 0 : first, bytes);
  });
  model_.publish();

  job.note(fmt::format("resuming from {}", checkpoint.name()));
  if (const std::string& used = checkpoint.precision_used(); !used.empty() && used != layout_.precision_used)
    job.note(fmt::format("warning: it was computed in {}, and resumes in {}", used, layout_.precision_used));
}

}  // namespace lockstep
