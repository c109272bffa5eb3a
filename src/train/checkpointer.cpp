#include "train/checkpointer.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "core/error.hpp"
#include "core/text.hpp"

namespace lockstep {
namespace {

constexpr std::size_t kPieceFloats = 1 << 20;
constexpr std::string_view kFreshStart =
    "To train on from its weights, give it as --init, with another --out; to start afresh, only choose another --out";

}  // namespace

Checkpointer::Checkpointer(Model& model, const Optimizer& optimizer, std::span<float> best_weights, RunArchive& archive,
                           Settings settings)
    : model_(model),
      optimizer_(optimizer),
      best_weights_(best_weights),
      archive_(archive),
      layout_{model.description(),
              model.network().parameters(),
              {""},
              std::move(settings),
              name_in(kPrecisionNames, model.engine().backend().precision())} {
  for (const std::string_view name : optimizer.state_names()) layout_.planes.emplace_back(name);
  if (!best_weights.empty()) layout_.planes.emplace_back("best");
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
  if (!best_weights_.empty())
    checkpoint->read_plane(layout_.planes.back(), model_.network().parameters(), best_weights_);
  for (std::size_t plane = 1; plane <= optimizer_.state_names().size(); ++plane) {
    checkpoint->read_plane(layout_.planes[plane], model_.network().parameters(), flat);
    std::span<float> state = optimizer_.state(plane - 1);
    for (const Range range : model_.exchange().owned()) {
      model_.engine().write(state.first(range.size()), slice(std::span(flat), range));
      state = state.subspan(range.size());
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
  const auto copy_whole = [&](std::span<const float> values, std::size_t plane) {
    std::size_t first = 0;
    model_.engine().read(values, [&](std::span<const float> piece) {
      draft->fill(plane, std::exchange(first, first + piece.size()), piece);
    });
  };
  if (draft) copy_whole(model_.exchange().weights(), 0);
  if (draft && !best_weights_.empty()) draft->fill(layout_.planes.size() - 1, 0, best_weights_);
  for (std::size_t plane = 1; plane <= optimizer_.state_names().size(); ++plane) {
    const std::span<const float> state = optimizer_.state(plane - 1);
    if (state.size() < model_.network().flat_size()) {
      gather_plane(state, plane, draft ? &*draft : nullptr);
    } else if (draft) {
      copy_whole(state, plane);
    }
  }
  if (draft) archive_.store().write(position.steps, std::move(*draft));
}

// State is sharded only on the host. Each value has one owner, and its bits plus the others' zeros are its bits.
void Checkpointer::gather_plane(std::span<const float> owned_values, std::size_t plane, CheckpointDraft* draft) {
  Collective& collective = model_.engine().collective();
  const std::vector<Range> owned = model_.exchange().owned();
  std::vector<float> piece;
  for (std::size_t first = 0; first < model_.network().flat_size(); first += kPieceFloats) {
    piece.assign(std::min(kPieceFloats, model_.network().flat_size() - first), 0);
    std::size_t offset = 0;
    for (const Range range : owned) {
      const Range shared{std::max(first, range.begin), std::min(first + piece.size(), range.end)};
      if (shared.begin < shared.end) {
        std::copy_n(&owned_values[offset + shared.begin - range.begin], shared.size(), &piece[shared.begin - first]);
      }
      offset += range.size();
    }
    collective.await(collective.all_reduce({piece.data(), piece.data(), piece.size(), DataType::uint32},
                                           "gathering the optimizer's state"));
    if (draft != nullptr) draft->fill(plane, first, piece);
  }
}

}  // namespace lockstep
