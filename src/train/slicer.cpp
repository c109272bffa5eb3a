#include "train/slicer.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <numeric>

#include "checkpoint/folder_lock.hpp"
#include "cluster/gather.hpp"
#include "comm/finish_line.hpp"
#include "core/clock.hpp"
#include "core/error.hpp"
#include "train/balancer.hpp"

namespace lockstep {
namespace {

/// For --balance: sizes each rank's slice by its measured speed.
class BalancingSlicer final : public Slicer {
 public:
  BalancingSlicer(const Model& model, const BatchPlan& plan, const Partition& even)
      : Slicer(even), model_(model), engine_(model.engine()), plan_(plan), balancer_(even), earlier_(even) {}

  const Partition& partition(std::uint64_t step) const override {
    return step < changed_at_step_ ? earlier_ : balancer_.partition();
  }
  std::size_t max_chunks() const override { return max_balanced_chunks(earlier_.chunks(), earlier_.ranks()); }

  // A GPU must be waited for to be timed, so only some of its steps are. A short batch says little, and the first of a
  // new shape takes longer.
  void begin_pass(std::uint64_t step) override {
    constexpr std::uint64_t kDeviceStepsApart = 4;
    const bool is_deferred = engine_.backend().streams() != nullptr;
    is_timed_ = next_step_ > changed_at_step_ && (!is_deferred || step % kDeviceStepsApart == 0) &&
                plan_.batch(step).places.size() == plan_.rows_in_full_batch();
    next_step_ = step + 1;
    if (is_timed_ && is_deferred) {
      model_.await_weights();
      engine_.wait(engine_.backend().fence());
    }
    start_seconds_ = now_seconds() - engine_.activity().waited_seconds();
  }

  std::size_t end_pass(std::size_t /*left_out*/) override {
    const double waited = engine_.activity().waited_seconds();
    if (is_timed_) engine_.wait(engine_.backend().fence());
    seconds_ = is_timed_ ? static_cast<float>(now_seconds() - waited - start_seconds_) : 0;
    return 0;
  }

  float seconds() const override { return seconds_; }

  void take_times(std::uint64_t step, std::span<const float> seconds) override {
    constexpr std::uint64_t kChangesSaid = 3;
    if (step < changed_at_step_ || std::ranges::max(seconds) == 0) return;
    earlier_ = balancer_.partition();
    if (!balancer_.observe(seconds)) return;
    changed_at_step_ = next_step_;
    if (++changes_ <= kChangesSaid)
      engine_.job().note(fmt::format("balance: from step {}, {}", next_step_ + 1, describe_slices()));
  }

  void start_from(const RankSpeeds& speeds) override {
    balancer_.start_from(speeds_of_ranks(speeds));
    if (std::exchange(earlier_, balancer_.partition()) != balancer_.partition())
      engine_.job().note(fmt::format("balance: by the speeds measured earlier, {}", describe_slices()));
  }

  // A rank's share of the batch stands for its speed. The shares are scaled to the sum that these ranks had, so that
  // they stay comparable with those of ranks that are away.
  void update(RankSpeeds& speeds) const override {
    const std::vector<double> before = speeds_of_ranks(speeds);
    const Partition& partition = balancer_.partition();
    const double per_chunk = std::reduce(before.begin(), before.end()) / static_cast<double>(partition.chunks());
    for (std::size_t rank = 0; rank < before.size(); ++rank)
      speeds[name_of_rank(rank)] = per_chunk * static_cast<double>(partition.of(rank).size());
  }

  void report(Result& result) const override {
    engine_.job().note(fmt::format("balance: after {}, {}", format_count(changes_, "change"), describe_slices()));
    result.extra_fields.push_back({"slices", fmt::format("[{}]", fmt::join(slices(), ","))});
  }

 private:
  /// Such as "node1/0". A rank's number changes when a host comes or goes.
  std::string name_of_rank(std::size_t rank) const {
    const Host& host = engine_.job().runtime().layout().host_of(static_cast<int>(rank));
    return fmt::format("{}/{}", host.name, std::ranges::find(host.ranks, rank) - host.ranks.begin());
  }

  std::vector<double> speeds_of_ranks(const RankSpeeds& speeds) const {
    std::vector<double> each;
    for (std::size_t rank = 0; rank < earlier_.ranks(); ++rank) {
      const auto known = speeds.find(name_of_rank(rank));
      each.push_back(known != speeds.end() && known->second > 0 ? known->second : 1);
    }
    return each;
  }

  std::vector<std::string> slices() const {
    const Partition& partition = balancer_.partition();
    std::vector<std::string> rows;
    const Batch full{0, {0, plan_.rows_in_full_batch()}};
    for (std::size_t rank = 0; rank < partition.ranks(); ++rank)
      rows.push_back(std::to_string(plan_.part(full, partition.of(rank), partition.chunks()).places.size()));
    return rows;
  }

  std::string describe_slices() const { return "the ranks' slices are " + format_list(slices(), 16); }

  const Model& model_;
  const Engine& engine_;
  const BatchPlan& plan_;
  Balancer balancer_;
  Partition earlier_;
  std::uint64_t changed_at_step_ = 0;
  std::uint64_t next_step_ = 0;
  std::uint64_t changes_ = 0;
  bool is_timed_ = false;
  double start_seconds_ = 0;  ///< By a clock that stands still in waits.
  float seconds_ = 0;
};

/// For --backup-ranks: ends a step without the rest of the slowest ranks' samples.
class BackupSlicer final : public Slicer {
 public:
  BackupSlicer(const Engine& engine, const BatchPlan& plan, const Partition& even, std::size_t backups)
      : Slicer(even),
        engine_(engine),
        plan_(plan),
        needed_(even.ranks() - backups),
        finish_line_(engine.job().runtime()),
        dropped_(even.ranks()) {
    engine.job().note(fmt::format(
        "warning: with --backup-ranks, a step ends once {} of the {} have finished. The rest of the others' "
        "samples are dropped, so not every sample is used, and the run does not repeat",
        needed_, format_count(even.ranks(), "rank")));
  }

  bool may_stop() const override { return true; }

  // Arrivals include ranks that gave up early. That is harmless, since a rank gives up only after enough have finished.
  bool should_continue() override {
    engine_.wait(engine_.backend().fence());
    return finish_line_.arrivals() < needed_;
  }

  std::size_t end_pass(std::size_t left_out) override {
    engine_.wait(engine_.backend().fence());
    const std::span<const std::uint64_t> by_rank = finish_line_.cross(left_out, "count of the dropped samples");
    std::ranges::transform(dropped_, by_rank, dropped_.begin(), std::plus());
    return std::reduce(by_rank.begin(), by_rank.end());
  }

  void report(Result& result) const override {
    const std::uint64_t drawn = plan_.samples_before(result.steps);
    result.dropped_samples = drawn - result.samples;
    result.dropped_by_rank = dropped_;
    std::vector<std::string> counts;
    for (std::size_t rank = 0; rank < dropped_.size(); ++rank) {
      if (dropped_[rank] > 0) counts.push_back(fmt::format("{} by rank {}", format_count(dropped_[rank]), rank));
    }
    engine_.job().note(fmt::format("dropped {} of {}{}{}", format_count(drawn - result.samples),
                                   format_count(drawn, "sample"), counts.empty() ? "" : ": ", format_list(counts, 16)));
  }

 private:
  const Engine& engine_;
  const BatchPlan& plan_;
  std::size_t needed_;
  FinishLine finish_line_;
  std::vector<std::uint64_t> dropped_;
};

}  // namespace

std::unique_ptr<Slicer> make_slicer(const Model& model, const BatchPlan& plan, const SlicerOptions& options) {
  Job& job = model.engine().job();
  const std::size_t ranks = job.size();
  const std::size_t pieces = model.engine().pieces();
  const Partition even = Partition::even(pieces > 0 ? pieces : ranks, ranks);
  if (options.backup_ranks > 0) {
    // A restart may have fewer ranks than the job began with, and must resume.
    if (options.backup_ranks >= ranks &&
        broadcast_value(job, Attempt::of_this_process().number, 0, "naming the attempt") == 0)
      refuse("--backup-ranks is {}; it must be below the job's {}", options.backup_ranks, format_count(ranks, "rank"));
    return std::make_unique<BackupSlicer>(model.engine(), plan, even, std::min(options.backup_ranks, ranks - 1));
  }
  if (!options.balance || ranks == 1) return std::make_unique<Slicer>(even);
  const std::size_t groups = model.network().groups().count(plan.rows_in_full_batch());
  const std::size_t chunks = pieces > 0 ? pieces : groups;
  if (chunks > ranks && groups >= chunks)
    return std::make_unique<BalancingSlicer>(model, plan, Partition::even(chunks, ranks));
  job.note(fmt::format("warning: --balance has nothing to move, with a batch in {} on {}; see --batch-size, {}",
                       format_count(std::min(chunks, groups), "part"), format_count(ranks, "rank"),
                       pieces > 0 ? "and --pieces" : "and --norm-group"));
  return std::make_unique<Slicer>(even);
}

}  // namespace lockstep
