#include "train/checkpointer.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <utility>

#include "core/conversion.hpp"
#include "core/error.hpp"
#include "core/text.hpp"

namespace lockstep {
namespace {

constexpr std::size_t kPieceFloats = 1 << 20;
constexpr std::string_view kFreshStart =
    "An option that is left out keeps the run's value. To start a new run, choose another --out, with this checkpoint "
    "as --init if wanted";

}  // namespace

Checkpointer::Checkpointer(Model& model, RunState run, CheckpointManager& checkpoints)
    : model_(model),
      states_(std::move(run.states)),
      checkpoints_(checkpoints),
      layout_{model.description(),
              model.network().saved_parameters(),
              {""},
              std::move(run.settings),
              std::move(run.options),
              std::move(run.files),
              name_in(kPrecisionNames, model.engine().backend().precision()),
              run.micro_batch_size} {
  for (const NamedState& state : states_(0)) layout_.buffers.push_back(state.name);
  model.engine().computing("planning the checkpoints");
  if (checkpoints.checkpoint() == nullptr) require_readable(layout_);
  checkpoints.open();
  const auto bytes = static_cast<double>(layout_.buffers.size() * model.network().flat_size() * sizeof(float) +
                                         ParameterStore::frozen_bytes(layout_.parameters));
  // A resumed run's copy takes the place of the checkpoint that it has read, which the budget has already left out.
  if (checkpoints.folder().writes_here() && checkpoints.checkpoint() == nullptr)
    model.engine().memory().reserve(bytes, "a checkpoint's copy in memory");
}

void Checkpointer::require_same_settings(const Checkpoint& checkpoint) const {
  Settings all = layout_.settings;
  all.insert(checkpoint.settings().begin(), checkpoint.settings().end());
  std::vector<std::string> differences;
  for (const auto& entry : all) {
    // Settings that do not apply are not stored, so that a checkpoint still matches after a version adds a new one.
    const auto value_in = [&](const Settings& settings) {
      return settings.contains(entry.first) ? settings.at(entry.first) : "not given";
    };
    const auto [then, now] = std::pair(value_in(checkpoint.settings()), value_in(layout_.settings));
    if (then != now) differences.push_back(fmt::format("{} was {} and is now {}", entry.first, then, now));
  }
  if (differences.empty()) return;
  refuse("cannot resume from {}, since the result would change: {}. {}", checkpoint.name(),
         fmt::join(differences, "; "), kFreshStart);
}

std::optional<RunPosition> Checkpointer::resume(std::uint64_t total_steps) {
  const std::optional<Checkpoint> checkpoint = checkpoints_.take_checkpoint();
  if (!checkpoint) return {};
  require_same_settings(*checkpoint);
  if (checkpoint->position().steps > total_steps) {
    refuse("{} is past the {} that --epochs or --steps now asks for. {}", checkpoint->name(),
           format_count(total_steps, "step"), kFreshStart);
  }
  model_.engine().computing("restoring a checkpoint");
  std::vector<float> flat(model_.network().flat_size());
  checkpoint->read_buffer(layout_.buffers[0], layout_.parameters, flat);
  model_.write_flat(flat);
  for (const Parameter& parameter : layout_.parameters) {
    if (parameter.is_frozen()) model_.write(parameter, checkpoint->read_weight(parameter));
  }
  model_.publish();
  for (const NamedState& state : states_(checkpoint->position().steps)) {
    checkpoint->read_buffer(state.name, layout_.parameters, flat);
    for (const auto [range, values, stride] : state.held) {
      if (!state.is_on_host) model_.engine().write({values, range.size()}, slice(std::span(flat), range));
      for (std::size_t i = 0; state.is_on_host && i < range.size(); ++i) values[i * stride] = flat[range.begin + i];
    }
  }
  model_.engine().job().note(fmt::format("resuming from {}", checkpoint->name()));
  if (const std::string& used = checkpoint->precision_used(); !used.empty() && used != layout_.precision_used) {
    model_.engine().job().note(
        fmt::format("warning: it was computed in {}, and resumes in {}", used, layout_.precision_used));
  }
  return checkpoint->position();
}

std::optional<CheckpointDraft> Checkpointer::copy(const RunPosition& position) {
  model_.engine().computing("copying a checkpoint");
  model_.exchange().await_weights();
  std::optional<CheckpointDraft> draft;
  if (checkpoints_.folder().writes_here()) draft.emplace(layout_, position);
  const std::span<float> weights = model_.exchange().weights();
  copy_buffer({"", {{{0, weights.size()}, weights.data()}}}, 0, draft ? &*draft : nullptr);
  for (std::size_t buffer = 1; const NamedState& state : states_(position.steps))
    copy_buffer(state, buffer++, draft ? &*draft : nullptr);
  if (draft) copy_frozen(*draft);
  return draft;
}

void Checkpointer::copy_frozen(const CheckpointDraft& draft) const {
  for (const Parameter& parameter : layout_.parameters) {
    if (!parameter.is_frozen()) continue;
    std::byte* next = draft.frozen_bytes(parameter).data();
    model_.read(parameter, [&](std::span<const float> values) {
      narrow(values, parameter.storage, std::exchange(next, next + bytes_of(parameter.storage, values.size())));
    });
  }
}

std::uint64_t Checkpointer::model_bytes() const {
  std::vector<Parameter> in_fp32(layout_.parameters.begin(), layout_.parameters.end());
  for (Parameter& parameter : in_fp32) parameter.storage = Storage::fp32;
  return checkpoint_bytes({layout_.model, in_fp32, {""}});
}

// Sharded state is gathered by an all-reduce of integers: a value's owner gives its bits and all other ranks give 0,
// so the sum is exact.
void Checkpointer::copy_buffer(const NamedState& state, std::size_t buffer, CheckpointDraft* draft) const {
  const Engine& engine = model_.engine();
  std::size_t held = 0;
  for (const NamedState::Run& run : state.held) held += run.range.size();
  const bool is_sharded = held < model_.network().flat_size();
  if (!is_sharded && draft == nullptr) return;
  std::vector<float> piece;
  for_each_run(model_.network().flat_size(), kPieceFloats, [&](Range wanted) {
    piece.assign(wanted.size(), 0);
    for (const auto [range, values, stride] : state.held) {
      const Range shared = overlap(range, wanted);
      if (shared.empty()) continue;
      const float* const source = values + (shared.begin - range.begin) * stride;
      float* target = &piece[shared.begin - wanted.begin];
      for (std::size_t i = 0; state.is_on_host && i < shared.size(); ++i) target[i] = source[i * stride];
      if (!state.is_on_host)
        engine.read({source, shared.size()},
                    [&](std::span<const float> part) { target = std::ranges::copy(part, target).out; });
    }
    if (is_sharded) {
      engine.job().all_reduce(std::span(reinterpret_cast<std::uint32_t*>(piece.data()), piece.size()),
                              "gathering the optimizer's state");
    }
    if (draft != nullptr) draft->fill(buffer, wanted.begin, piece);
  });
}

}  // namespace lockstep
