#include "train/checkpointer.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <utility>

#include "core/error.hpp"
#include "core/text.hpp"

namespace lockstep {
namespace {

constexpr std::size_t kPieceFloats = 1 << 20;
constexpr std::string_view kFreshStart =
    "To train on from its weights, give it as --init, with another --out; to start afresh, only choose another --out";

}  // namespace

Checkpointer::Checkpointer(Model& model, RunState state, RunArchive& archive)
    : model_(model),
      parts_(std::move(state.parts)),
      archive_(archive),
      layout_{model.description(),
              model.network().parameters(),
              {""},
              std::move(state.settings),
              name_in(kPrecisionNames, model.engine().backend().precision()),
              state.micro_batch_size} {
  for (const NamedState& part : parts_) layout_.planes.push_back(part.name);
  model.engine().computing("planning the checkpoints");
  if (archive.checkpoint() == nullptr) require_readable(layout_);
  archive.open();
  const auto bytes = static_cast<double>(layout_.planes.size() * model.network().flat_size() * sizeof(float));
  if (archive.folder().writes_here()) model.engine().memory().reserve(bytes, "a checkpoint's copy in memory");
}

void Checkpointer::require_same_settings(const Checkpoint& checkpoint) const {
  Settings all = layout_.settings;
  all.insert(checkpoint.settings().begin(), checkpoint.settings().end());
  std::vector<std::string> differences;
  for (const auto& entry : all) {
    // A setting is there only if it applies, so that one which a later version adds does not part it from this one.
    const auto value_in = [&](const Settings& settings) {
      return settings.contains(entry.first) ? settings.at(entry.first) : "not given";
    };
    const auto [then, now] = std::pair(value_in(checkpoint.settings()), value_in(layout_.settings));
    if (then != now) differences.push_back(fmt::format("{} was {} and is now {}", entry.first, then, now));
  }
  if (differences.empty()) return;
  refuse("cannot go on from {}, since the result would change: {}. {}", checkpoint.name(), fmt::join(differences, "; "),
         kFreshStart);
}

std::optional<RunPosition> Checkpointer::resume(std::uint64_t total_steps) {
  const std::optional<Checkpoint> checkpoint = archive_.take_checkpoint();
  if (!checkpoint) return {};
  require_same_settings(*checkpoint);
  if (checkpoint->position().steps > total_steps) {
    refuse("{} is past the {} that --epochs or --steps now asks for. {}", checkpoint->name(),
           format_count(total_steps, "step"), kFreshStart);
  }
  model_.engine().computing("restoring a checkpoint");
  std::vector<float> flat(model_.network().flat_size());
  checkpoint->read_plane(layout_.planes[0], model_.network().parameters(), flat);
  model_.set_weights(flat);
  for (const NamedState& part : parts_) {
    checkpoint->read_plane(part.name, model_.network().parameters(), flat);
    std::span<float> rest = part.values;
    for (const Range range : part.held) {
      const std::span<const float> values = slice(std::span(flat), range);
      if (part.is_on_host) {
        std::ranges::copy(values, rest.begin());
      } else {
        model_.engine().write(rest.first(range.size()), values);
      }
      rest = rest.subspan(range.size());
    }
  }
  model_.engine().job().note(fmt::format("going on from {}", checkpoint->name()));
  if (const std::string& used = checkpoint->precision_used(); !used.empty() && used != layout_.precision_used) {
    model_.engine().job().note(
        fmt::format("warning: it was computed in {}, and goes on in {}", used, layout_.precision_used));
  }
  return checkpoint->position();
}

void Checkpointer::save(const RunPosition& position) {
  archive_.store().await_write();  // So that there is never more than one copy.
  model_.engine().computing("copying a checkpoint");
  model_.exchange().await_weights();
  std::optional<CheckpointDraft> draft;
  if (archive_.folder().writes_here()) draft.emplace(layout_, position);
  if (draft) copy_whole(model_.exchange().weights(), 0, *draft);
  for (std::size_t plane = 1; const NamedState& part : parts_) {
    if (part.values.size() < model_.network().flat_size()) {
      gather_plane(part, plane, draft ? &*draft : nullptr);
    } else if (draft && part.is_on_host) {
      draft->fill(plane, 0, part.values);
    } else if (draft) {
      copy_whole(part.values, plane, *draft);
    }
    ++plane;
  }
  if (draft) archive_.store().write(position.steps, std::move(*draft));
}

void Checkpointer::copy_whole(std::span<const float> values, std::size_t plane, CheckpointDraft& draft) const {
  std::size_t first = 0;
  model_.engine().read(values, [&](std::span<const float> piece) {
    draft.fill(plane, std::exchange(first, first + piece.size()), piece);
  });
}

// Each value has one owner, and its bits plus the others' zeros are its bits.
void Checkpointer::gather_plane(const NamedState& state, std::size_t plane, CheckpointDraft* draft) const {
  std::vector<float> piece;
  for (std::size_t first = 0; first < model_.network().flat_size(); first += kPieceFloats) {
    piece.assign(std::min(kPieceFloats, model_.network().flat_size() - first), 0);
    std::size_t offset = 0;
    for (const Range range : state.held) {
      if (const Range shared = overlap(range, {first, first + piece.size()}); !shared.empty()) {
        std::ranges::copy(
            model_.engine().read(state.values.subspan(offset + shared.begin - range.begin, shared.size())),
            &piece[shared.begin - first]);
      }
      offset += range.size();
    }
    model_.engine().job().all_reduce(std::span(reinterpret_cast<std::uint32_t*>(piece.data()), piece.size()),
                                     "gathering the optimizer's state");
    if (draft != nullptr) draft->fill(plane, first, piece);
  }
}

}  // namespace lockstep
