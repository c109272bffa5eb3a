#include "train/memory_choices.hpp"

#include <fmt/format.h>

#include <fmt/ranges.h>
#include <algorithm>
#include <array>
#include <limits>
#include <tuple>
#include <utility>

#include "cluster/gather.hpp"
#include "core/error.hpp"
#include "core/text.hpp"
#include "engine/packing_feeder.hpp"

namespace lockstep {
namespace {

/// Bytes that a rank needs, beside those that it may have.
struct MemoryLimit {
  double needed = 0;
  double room = 0;
  std::string_view place;

  double share() const { return needed / room; }
  bool fits() const { return needed <= room; }
};

/// Rows are what a network computes at once: a packed one's tokens, or else samples.
class Chooser {
 public:
  Chooser(const MemoryNeeds::Run& run, std::size_t stored_size)
      : run_(run),
        engine_(run.model.engine()),
        network_(run.model.network()),
        options_(run.options),
        gpu_(engine_.backend().device_share()),
        needs_(run),
        stored_size_(stored_size),
        ranks_(options_.plan_ranks.value_or(engine_.job().size())),
        least_rows_(network_.is_packed() ? rows_of_longest_sequence(run.samples) : network_.groups().size),
        default_sharding_(find_default_sharding()) {}

  ChosenMemory choose() const {
    const std::vector<MemoryChoices> ladder = ladder_for(options_);
    std::vector<ChosenMemory> tried;
    for (const MemoryChoices& rung : ladder) {
      ChosenMemory& latest = tried.emplace_back(with_rows_that_fit(rung, ranks_));
      Trouble trouble = compare_problems(engine_.job(), latest.shortage, "planning the memory");
      std::tie(latest.shortage, latest.short_ranks) = std::pair(trouble.problem, trouble.ranks);
      if (trouble.ranks.empty()) break;
    }
    if (!tried.back().shortage.empty()) return refusal_among(tried);

    ChosenMemory chosen = tried.back();
    if (gpu_ && !network_.is_packed()) keep_data_if_there_is_room(chosen);
    const MemoryChoices& first = ladder.front();
    if (!chosen.takes_snapshot && !options_.out.empty()) chosen.savings.emplace_back("saving without a snapshot");
    if (chosen.checkpoints_activations != first.checkpoints_activations)
      chosen.savings.emplace_back("activation checkpointing");
    if (chosen.exchange.sharding != first.exchange.sharding) chosen.savings.emplace_back("full sharding");
    return chosen;
  }

 private:
  /// It may take half of what is left.
  void keep_data_if_there_is_room(ChosenMemory& chosen) const {
    const Need data = needs_.resident_data();
    std::vector<Need> with_twice_that = chosen.needs;
    with_twice_that.insert(with_twice_that.end(), 2, data);
    chosen.keeps_data_on_gpu = tightest_limit(with_twice_that).fits();
    if (!chosen.keeps_data_on_gpu) return;
    chosen.needs.push_back(data);
    chosen.gpu_bytes += data.own;
  }

  /// The choices that came nearest, by the first rank that is short.
  ChosenMemory refusal_among(std::span<const ChosenMemory> tried) const {
    const int rank = tried.back().short_ranks.front();
    const auto nearest =
        std::ranges::min_element(tried, {}, [&](const ChosenMemory& one) { return tightest_limit(one.needs).share(); });
    ChosenMemory chosen = tried[broadcast_value(engine_.job(), nearest - tried.begin(), rank, "planning the memory")];
    chosen.shortage += engine_.job().broadcast_text(advice(), rank, "planning the memory");
    return chosen;
  }

  // One rank alone has no transport that could say what a larger job's would do.
  Sharding find_default_sharding() const {
    if (options_.sharding != Sharding::automatic) return options_.sharding;
    if (options_.staleness > 0 || engine_.pieces() > 0 || !network_.sparse_tensors().empty()) return Sharding::none;
    const bool gains = engine_.job().size() == 1 && ranks_ > 1
                           ? options_.compute.collective != Transport::mpi
                           : engine_.collective().gains_from_sharding(network_.flat_size() * sizeof(float));
    return gains ? Sharding::optimizer : Sharding::none;
  }

  /// The fastest first.
  std::vector<MemoryChoices> ladder_for(const TrainOptions& options) const {
    const bool has_blocks = network_.blocks() > 0;
    const bool may_recompute = has_blocks && options.activation_checkpointing == ActivationCheckpointing::automatic;
    std::vector<Sharding> shardings{default_sharding_};
    if (options.sharding == Sharding::automatic && options.staleness == 0 && options.backup_ranks == 0)
      shardings.push_back(Sharding::full);

    std::vector<MemoryChoices> ladder;
    for (const Sharding sharding : shardings) {
      const bool is_full = sharding == Sharding::full;
      MemoryChoices rung{
          .checkpoints_activations = has_blocks && options.activation_checkpointing == ActivationCheckpointing::on,
          .workers = is_full ? 1 : engine_.workers().size(),
          .exchange = {sharding, options.compute.reproducible ? engine_.pieces() : 0, options.staleness,
                       options.balance, engine_.threads()}};
      ladder.push_back(rung);
      rung.takes_snapshot = false;
      if (!options.out.empty()) ladder.push_back(rung);
      rung.checkpoints_activations = true;
      if (may_recompute) ladder.push_back(rung);
    }
    return ladder;
  }

  /// The tightest of the rank's limits.
  MemoryLimit tightest_limit(std::span<const Need> needs) const {
    constexpr double kUsableShareOfGpu = 0.95;  // The rest is for the libraries' kernels, and for graphs.
    constexpr double kNoLimit = std::numeric_limits<double>::infinity();
    const std::optional<std::uint64_t> limit = options_.compute.memory_limit;
    // The hosts of a plan may be larger than this one.
    const bool is_elsewhere = limit && options_.plan_ranks;
    MemoryLimit host{0, is_elsewhere ? kNoLimit : engine_.memory().share_bytes(), "its share of the host"};
    MemoryLimit gpu{0, gpu_ && !is_elsewhere ? gpu_->free * kUsableShareOfGpu : kNoLimit, "what is free of its GPU"};
    MemoryLimit limited{-needs_.reclaimable_bytes(), limit ? static_cast<double>(*limit) : kNoLimit, "--memory-limit"};
    for (const Need& need : needs) {
      (need.is_on_gpu ? gpu : host).needed += need.own + need.shared / engine_.ranks_on_host();
      limited.needed += need.resident();
    }
    if (gpu_) limited.needed = gpu.needed / kUsableShareOfGpu;
    const std::array all{host, gpu, limited};
    return *std::ranges::max_element(all, {}, &MemoryLimit::share);
  }

  bool fits(const MemoryChoices& choices, std::size_t rows, std::size_t ranks) const {
    return tightest_limit(needs_.of(choices, rows, ranks)).fits();
  }

  // By the memory that there is, and not by what is free or by activation checkpointing, since it shapes the result's
  // last bits. Sparse rows take next to none.
  std::size_t default_rows(const MemoryChoices& choices, std::size_t ranks) const {
    constexpr double kReproducibleBytes = 1 << 30;  // For each piece, whatever the host.
    constexpr double kShareOfGpu = 0.7;
    const auto rows_in = [&](double bytes) {
      return static_cast<std::size_t>(std::max(bytes, 0.0) / needs_.row_bytes(false));
    };
    if (network_.is_sparse()) return options_.batch_size;
    if (gpu_) {
      double left = gpu_->total;
      for (const Need& need : needs_.of(choices, 0, ranks)) left -= need.is_on_gpu ? need.own : 0;
      return rows_in(left * kShareOfGpu);
    }
    const std::size_t rows =
        rows_in(options_.compute.reproducible ? kReproducibleBytes : total_memory_share(engine_.ranks_on_host()) / 3);
    if (network_.tokens_per_sample() == 0 || (network_.adapters().empty() && !network_.is_packed())) return rows;
    // A CPU gains no speed from more tokens than this. Activations are most of what an adapter costs, and it has no
    // large gradient to add to in each micro-batch.
    const std::size_t enough_tokens = network_.adapters().empty() ? 1024 : 512;
    return std::min(rows, enough_tokens / network_.tokens_per_sample());
  }

  /// Whatever the memory.
  std::size_t wanted_samples(std::size_t ranks) const {
    constexpr std::size_t kStopsInSlice = 8;  // Micro-batches in a slice: a slow rank can give up only between two.
    if (options_.micro_batch_size) return *options_.micro_batch_size;
    const std::size_t wanted =
        options_.backup_ranks > 0 ? ceil_div(options_.batch_size, kStopsInSlice * ranks) : options_.batch_size.value();
    return stored_size_ > 0 ? std::min(wanted, stored_size_) : wanted;
  }

  /// The most that a rank will compute at once.
  std::size_t rows_of(const MemoryChoices& choices, std::size_t ranks) const {
    if (network_.is_packed()) return std::max(choices.micro_batch_tokens, least_rows_);
    const NormGroups groups = network_.groups();
    const std::size_t batch = std::min<std::size_t>(options_.batch_size, run_.samples.total_rows());
    const std::size_t pieces = choices.exchange.pieces;
    const std::size_t in_slice = pieces > 0         ? ceil_div(groups.count(batch), pieces)
                                 : options_.balance ? max_balanced_chunks(groups.count(batch), ranks)
                                                    : ceil_div(groups.count(batch), ranks);
    const std::size_t at_once = std::max<std::size_t>(choices.micro_batch_size / groups.size, 1);
    return groups.max_samples_in(choices.micro_batch_size >= batch ? in_slice : std::min(at_once, in_slice), batch);
  }

  // Sizes are halved, so that small changes in what is free seldom change the result.
  ChosenMemory with_rows_that_fit(const MemoryChoices& rung, std::size_t ranks) const {
    ChosenMemory chosen{rung, ranks};
    chosen.micro_batch_size = wanted_samples(ranks);
    if (network_.is_packed())
      chosen.micro_batch_tokens = std::min(chosen.micro_batch_size, options_.batch_size.value()) * least_rows_;
    std::size_t& size = network_.is_packed() ? chosen.micro_batch_tokens : chosen.micro_batch_size;
    if (!options_.micro_batch_size) size = std::clamp<std::size_t>(default_rows(rung, ranks), 1, size);

    const std::size_t wanted_rows = rows_of(chosen, ranks);
    const bool may_shrink = !options_.micro_batch_size && !options_.compute.reproducible;
    while (may_shrink && size > least_rows_ && !fits(rung, rows_of(chosen, ranks), ranks))
      size = std::max(ceil_div(std::min(size, rows_of(chosen, ranks)), 2), least_rows_);
    if (rows_of(chosen, ranks) < wanted_rows) chosen.savings.emplace_back("smaller micro-batches");

    chosen.needs = needs_.of(rung, rows_of(chosen, ranks), ranks);
    chosen.scratch_bytes = needs_.scratch_bytes(rung.checkpoints_activations, rows_of(chosen, ranks));
    for (const Need& need : chosen.needs) (need.is_on_gpu ? chosen.gpu_bytes : chosen.planned_bytes) += need.resident();
    chosen.planned_bytes = std::max(chosen.planned_bytes, needs_.peak_bytes());
    const MemoryLimit tightest = tightest_limit(chosen.needs);
    chosen.share_of_room = tightest.share();
    if (!tightest.fits()) {
      chosen.shortage =
          fmt::format("{}: with {}, each rank needs {}, and {} is {}", kNotEnoughMemory, format_count(ranks, "rank"),
                      format_bytes(tightest.needed), tightest.place, format_bytes(tightest.room));
    }
    return chosen;
  }

  bool would_fit(const TrainOptions& options, std::size_t ranks) const {
    return std::ranges::any_of(ladder_for(options), [&](const MemoryChoices& rung) {
      return with_rows_that_fit(rung, ranks).shortage.empty();
    });
  }

  /// The largest micro-batch that fits, in rows; or 0.
  std::size_t most_rows_that_fit() const {
    const std::vector<MemoryChoices> ladder = ladder_for(options_);
    std::size_t rows = rows_of(with_rows_that_fit(ladder.front(), ranks_), ranks_);
    const auto has_room = [&](const MemoryChoices& rung) { return fits(rung, rows, ranks_); };
    while (rows > 0 && std::ranges::none_of(ladder, has_room)) rows /= 2;
    return rows;
  }

  /// Such as "8 ranks, 2 on each host". Nothing if no number would do.
  std::optional<std::string> fewest_ranks_that_fit(const TrainOptions& options) const {
    const std::size_t many = std::max<std::size_t>(ranks_, 1 << 14);
    if (!would_fit(options, many)) return {};
    Range ranks{ranks_ - 1, many};
    while (ranks.size() > 1) {
      const std::size_t middle = ranks.begin + ranks.size() / 2;
      (would_fit(options, middle) ? ranks.end : ranks.begin) = middle;
    }
    return fmt::format("{}, {} on each host", format_count(ranks.end, "rank"), engine_.ranks_on_host());
  }

  /// The options that keep a run from sharding fully or recomputing, and the run without them.
  std::pair<std::vector<std::string_view>, TrainOptions> without_obstacles() const {
    std::vector<std::string_view> names;
    TrainOptions freer = options_;
    if (std::exchange(freer.sharding, Sharding::automatic) != Sharding::automatic &&
        default_sharding_ != Sharding::full)
      names.emplace_back("--sharding");
    if (std::exchange(freer.activation_checkpointing, ActivationCheckpointing::automatic) ==
        ActivationCheckpointing::off)
      names.emplace_back("--activation-checkpointing");
    if (std::exchange(freer.staleness, 0) > 0) names.emplace_back("--staleness");
    if (std::exchange(freer.backup_ranks, 0) > 0) names.emplace_back("--backup-ranks");
    if (std::exchange(freer.compute.reproducible, false)) names.emplace_back("--reproducible");
    return {names, freer};
  }

  std::string advice() const {
    std::vector<std::string> cures;
    if (const std::size_t rows = most_rows_that_fit(); rows >= least_rows_) {
      cures.push_back(fmt::format("with --micro-batch-size {}", network_.is_packed() ? rows / least_rows_ : rows));
    } else if (rows > 1 && network_.is_packed()) {
      cures.push_back(fmt::format("with --micro-batch-size 1 --context {}", rows));
    }
    if (const std::optional<std::string> ranks = fewest_ranks_that_fit(options_)) cures.push_back("on " + *ranks);
    const auto [obstacles, freer] = without_obstacles();
    if (const std::optional<std::string> ranks = obstacles.empty() ? std::nullopt : fewest_ranks_that_fit(freer))
      cures.push_back(fmt::format("without {} on {}", fmt::join(obstacles, " and "), *ranks));
    std::string text = cures.empty()
                           ? ". More ranks would not help; give each more memory, or use a smaller model or sample"
                           : fmt::format(". It would fit {}", fmt::join(cures, "; or "));
    if (gpu_ && engine_.backend().precision() != Precision::bf16_mixed)
      text += ". Activations take half the room with --precision bf16-mixed";
    return text;
  }

  const MemoryNeeds::Run& run_;
  Engine& engine_;
  const Network& network_;
  const TrainOptions& options_;
  std::optional<DeviceShare> gpu_;
  MemoryNeeds needs_;
  std::size_t stored_size_;
  std::size_t ranks_;
  std::size_t least_rows_;
  Sharding default_sharding_;
};

}  // namespace

ChosenMemory choose_memory(const MemoryNeeds::Run& run, std::size_t stored_size) {
  if (run.options.activation_checkpointing == ActivationCheckpointing::on && run.model.network().blocks() == 0)
    run.model.engine().job().note(
        "warning: --activation-checkpointing recomputes blocks, such as residual(...), and this model has none");
  return Chooser(run, stored_size).choose();
}

}  // namespace lockstep
