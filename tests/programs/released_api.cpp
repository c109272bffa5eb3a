// Uses every name in the public headers of release 0.1.0. Add to this file; change nothing in it.
// Structs are filled by position and read by name, so a field that is moved, renamed or retyped fails.

#include <lockstep/error.hpp>
#include <lockstep/extensions.hpp>
#include <lockstep/job.hpp>
#include <lockstep/monitor.hpp>
#include <lockstep/mpi.hpp>
#include <lockstep/options.hpp>
#include <lockstep/result.hpp>
#include <lockstep/train.hpp>

using namespace lockstep;

#define EXPECT(...) ((__VA_ARGS__) ? void() : throw Error(FailureKind::internal, "wrong: " #__VA_ARGS__))

namespace {

template <class... Enum>
constexpr bool count_from_zero(Enum... values) {
  int next = 0;
  return ((static_cast<int>(values) == next++) && ...);
}

static_assert(count_from_zero(FailureKind::internal, FailureKind::input, FailureKind::absent, FailureKind::silent,
                              FailureKind::stalled, FailureKind::network, FailureKind::mismatch,
                              FailureKind::non_finite, FailureKind::storage));
static_assert(count_from_zero(ReduceOp::sum, ReduceOp::prod, ReduceOp::max, ReduceOp::min, ReduceOp::avg));
static_assert(count_from_zero(DataFormat::automatic, DataFormat::csv, DataFormat::tsv, DataFormat::libsvm,
                              DataFormat::tfrecord));
static_assert(count_from_zero(ClassWeight::none, ClassWeight::balanced));
static_assert(count_from_zero(Normalize::automatic, Normalize::none, Normalize::bytes, Normalize::standard));
static_assert(count_from_zero(Loss::automatic, Loss::ce, Loss::bce, Loss::mse));
static_assert(count_from_zero(OptimizerKind::sgd, OptimizerKind::adam, OptimizerKind::adamw, OptimizerKind::ftrl));
static_assert(count_from_zero(ScheduleKind::constant, ScheduleKind::cosine, ScheduleKind::linear));
static_assert(count_from_zero(ProgressStyle::automatic, ProgressStyle::bar, ProgressStyle::plain));
static_assert(count_from_zero(Device::automatic, Device::cpu, Device::cuda));
static_assert(count_from_zero(Precision::fp32, Precision::bf16));
static_assert(count_from_zero(Transport::automatic, Transport::mpi, Transport::shm, Transport::nccl));
static_assert(kStoppedExitCode == 75);
static_assert(std::is_same_v<decltype(adopt(MPI_COMM_WORLD)), Job>);

template <std::size_t N>
std::string joined(const std::array<std::string_view, N>& names) {
  std::string text;
  for (const std::string_view name : names) text.append(name) += ' ';
  return text;
}

void use_names() {
  EXPECT(joined(kFormatNames).starts_with("auto csv tsv libsvm tfrecord "));
  EXPECT(joined(kClassWeightNames).starts_with("none balanced "));
  EXPECT(joined(kNormalizeNames).starts_with("auto none bytes standard "));
  EXPECT(joined(kLossNames).starts_with("auto ce bce mse "));
  EXPECT(joined(kOptimizerNames).starts_with("sgd adam adamw ftrl "));
  EXPECT(joined(kScheduleNames).starts_with("constant cosine linear "));
  EXPECT(joined(kProgressNames).starts_with("auto bar plain "));
  EXPECT(joined(kDeviceNames).starts_with("auto cpu cuda "));
  EXPECT(joined(kPrecisionNames).starts_with("fp32 bf16 "));
  EXPECT(joined(kTransportNames).starts_with("auto mpi shm nccl "));
  std::string kinds;
  for (int number = 0; number < 9; ++number) {
    const Error error(static_cast<FailureKind>(number), "");
    kinds.append(name_of(error.kind())) += std::to_string(exit_code_of(error.kind()));
  }
  EXPECT(kinds == "internal1input2absent3silent3stalled3network3mismatch4non_finite5storage6");
}

void use_options() {
  const JobOptions j{1, 2, true, "a"};
  EXPECT(j.timeout_seconds == 1 && j.startup_timeout_seconds == 2 && j.json && j.trace == "a");
  const ComputeOptions c{Device::cpu, Transport::shm, 1, Precision::bf16, true, 2};
  EXPECT(c.device == Device::cpu && c.collective == Transport::shm && c.threads == 1U &&
         c.precision == Precision::bf16 && c.reproducible && c.pieces == 2);
  const OptimizerOptions o{OptimizerKind::sgd, 1, 2, 3, 4, ScheduleKind::linear, 5, 6, 7};
  EXPECT(o.kind == OptimizerKind::sgd && o.learning_rate == 1 && o.momentum == 2 && o.weight_decay == 3 &&
         o.clip_norm == 4 && o.schedule == ScheduleKind::linear && o.warmup_steps == 5 && o.l1 == 6 && o.l2 == 7);
  const ReadOptions r{DataFormat::tsv, "a", {"b"}, {"c"}, 1};
  EXPECT(r.format == DataFormat::tsv && r.label_column == "a" && r.ignore_columns[0] == "b" && r.columns[0] == "c" &&
         r.features == 1U);
  const ProblemOptions p{"a", "b", Normalize::bytes, "c", Loss::ce, r, "d", Extensions{}};
  EXPECT(p.data == "a" && p.labels == "b" && p.normalize == Normalize::bytes && p.model == "c" && p.loss == Loss::ce &&
         p.read.features && p.positive_class == "d" && !p.extensions.loss);
  const CheckpointInterval i{1, 2};
  const TrainOptions t{p,   "a", "b", 1, 2, 3,    ClassWeight::balanced, o, 4,  5,  6, 7, false,
                       "c", "d", i,   8, 9, true, ProgressStyle::bar,    c, {}, "e"};
  EXPECT(t.problem.data == "a" && t.eval_data == "a" && t.eval_labels == "b" && t.eval_every_steps == 1U &&
         t.eval_split == 2 && t.patience == 3U && t.class_weight == ClassWeight::balanced && t.optimizer.l2 == 7 &&
         t.batch_size == 4 && t.epochs == 5 && t.steps == 6U && t.seed == 7 && !t.shuffle && t.init == "c" &&
         t.out == "d" && t.checkpoint_every.steps == 1 && t.checkpoint_every.seconds == 2 && t.keep == 8 &&
         t.time_limit_seconds == 9 && t.dry_run && t.progress == ProgressStyle::bar && t.compute.pieces == 2 &&
         !t.on_step && t.config == "e");
  const EvalOptions e{"a", p, c};
  EXPECT(e.weights == "a" && e.problem.model == "c" && e.compute.pieces == 2);
  const PredictOptions w{"a", p, "b", {"c"}, c};
  EXPECT(w.weights == "a" && w.problem.model == "c" && w.output == "b" && w.keep_columns[0] == "c" &&
         w.compute.pieces == 2);
}

void use_results() {
  const StepInfo i{1, 2, 3, 4, 5, 6};
  EXPECT(i.step == 1 && i.epoch == 2 && i.samples == 3 && i.loss == 4 && i.gradient_norm == 5 && i.learning_rate == 6);
  const ClassScore c{"a", 1, 2, 3};
  EXPECT(c.name == "a" && c.samples == 1 && c.precision == 2 && c.recall == 3);
  const Evaluation e{1, 2, 3, 4, 5, 6, "a", {c}, 7, 8};
  EXPECT(e.samples == 1 && e.loss == 2 && e.accuracy == 3 && e.auc == 4 && e.baseline_accuracy == 5 && e.pr_auc == 6 &&
         e.positive_class == "a" && e.classes.size() == 1 && e.rmse == 7 && e.r2 == 8);
  const Failure f{FailureKind::storage, "a", 1, "b", {Culprit{2, "c"}}};
  EXPECT(f.kind == FailureKind::storage && f.message == "a" && f.step == 1U && f.collective == "b" &&
         f.culprits[0].rank == 2 && f.culprits[0].host == "c");
  const PhaseTimes p{1, 2, 3, 4, 5, 6};
  EXPECT(p.batch == 1 && p.forward == 2 && p.backward == 3 && p.reduce == 4 && p.update == 5 && p.wait == 6);
  const Result r{1, 2, 3, 4, e, 5, 6, 7, f, true, Straggler{8, "a", 9}, p, {ExtraField{"b", "10"}}};
  EXPECT(r.ranks == 1 && r.steps == 2 && r.samples == 3 && r.train_loss == 4 && r.eval && r.step_ms == 5 &&
         r.weights_hash == 6U && r.resumed_from_step == 7U && r.failure && r.stopped && r.straggler->rank == 8 &&
         r.straggler->host == "a" && r.straggler->seconds == 9 && r.phase_ms && r.extra_fields[0].name == "b" &&
         r.extra_fields[0].json == "10" && r.exit_code() == 6);
  EXPECT(to_json(r).find(R"("straggler":{"rank":8,"host":"a","seconds":9.0)") != std::string::npos);
}

void use_job(Job& job) {
  Monitor& monitor = job;
  monitor.phase("counting");
  monitor.progress();
  job.note("counting");
  job.barrier("counting");
  std::array<int, 1> one{1};
  job.all_reduce(std::span(one), "the sum");
  job.all_reduce(std::span(one), "the most", ReduceOp::max);
  job.broadcast(std::span(one), 0, "numbers");
  job.broadcast(std::as_writable_bytes(std::span<int>(one)), 0, "bytes");
  std::vector<int> all(job.size());
  job.all_gather(one, std::span(all), "all");
  EXPECT(all.back() == job.size());
  EXPECT(job.broadcast_text(std::to_string(job.rank()), 0, "text") == "0");
  EXPECT(job.gather_text("a", "texts").size() == (job.rank() == 0 ? all.size() : 0));
  EXPECT(job.all_gather_text("a", "all texts").size() == all.size());
}

class Scale final : public CustomLayer {
  std::size_t parameter_count(std::size_t) const override { return 1; }
  void initialize(std::span<float> scale) const override { scale[0] = 1; }
  void forward(std::span<const float> scale, std::span<const float> x, std::span<float> y) const override {
    y[0] = scale[0] * x[0];
  }
  void backward(std::span<const float> scale, std::span<const float> x, std::span<const float> dy, std::span<float> dx,
                std::span<float> dscale) const override {
    dx[0] = scale[0] * dy[0];
    dscale[0] += x[0] * dy[0];
  }
};

class Doubling final : public CustomData {
  std::uint64_t rows() const override { return 9; }
  std::size_t features() const override { return 1; }
  std::size_t label_columns() const override { return 1; }
  void read_features(std::uint64_t row, std::span<float> x) const override { x[0] = static_cast<float>(row) / 8; }
  void read_labels(std::uint64_t row, std::span<double> y) const override { y[0] = static_cast<double>(row) / 4; }
};

Result use_trainer(Job& job) {
  const CustomLoss loss = [](std::span<const float> y, std::span<const float> target, std::span<float> dy) {
    dy[0] = 2 * (y[0] - target[0]);
    return dy[0] * dy[0] / 4;
  };
  const Extensions own{{{"scale", std::make_shared<Scale>()}}, {{"doubling", std::make_shared<Doubling>()}}, loss};
  EXPECT(own.layers.contains("scale") && own.data.contains("doubling"));
  const ProblemOptions problem{.data = "@doubling", .model = "1,@scale", .extensions = own};
  std::uint64_t steps = 0;
  train(job, {.problem = problem,
              .optimizer{.learning_rate = 0.05},
              .epochs = 300,
              .out = "run",
              .on_step = [&](const StepInfo&) { ++steps; }});
  EXPECT(steps == 300);
  EXPECT(evaluate(job, {"run/model.safetensors", problem}).eval->r2 > 0.999);
  return predict(job, {"run/model.safetensors", problem, "predictions.csv"});
}

}  // namespace

int main() {
  [[maybe_unused]] int (*const whole_job)(const JobOptions&, const std::function<Result(Job&)>&) = run_job;
  Job job;
  try {
    use_names();
    use_options();
    use_results();
    use_job(job);
    EXPECT(use_trainer(job).samples == 9);
  } catch (...) {
    job.fail(std::current_exception());
  }
  job.finish();
}
