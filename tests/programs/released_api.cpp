// Uses every name in the public headers of release 0.1.0. Add to this file; change nothing in it.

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
  [[maybe_unused]] const JobOptions job{.timeout_seconds = 1, .startup_timeout_seconds = 2, .json = true, .trace = "a"};
  const ComputeOptions compute{.device = Device::cpu,
                               .collective = Transport::shm,
                               .threads = 1,
                               .precision = Precision::bf16,
                               .reproducible = true,
                               .pieces = 2};
  const OptimizerOptions optimizer{.kind = OptimizerKind::sgd,
                                   .learning_rate = 1,
                                   .momentum = 2,
                                   .weight_decay = 3,
                                   .clip_norm = 4,
                                   .schedule = ScheduleKind::linear,
                                   .warmup_steps = 5,
                                   .l1 = 6,
                                   .l2 = 7};
  const ReadOptions read{
      .format = DataFormat::tsv, .label_column = "a", .ignore_columns{"b"}, .columns{"c"}, .features = 1};
  const ProblemOptions problem{.data = "a",
                               .labels = "b",
                               .normalize = Normalize::bytes,
                               .model = "c",
                               .loss = Loss::ce,
                               .read = read,
                               .positive_class = "d",
                               .extensions{}};
  [[maybe_unused]] const TrainOptions train{.problem = problem,
                                            .eval_data = "a",
                                            .eval_labels = "b",
                                            .eval_every_steps = 1,
                                            .eval_split = 2,
                                            .patience = 3,
                                            .class_weight = ClassWeight::balanced,
                                            .optimizer = optimizer,
                                            .batch_size = 4,
                                            .epochs = 5,
                                            .steps = 6,
                                            .seed = 7,
                                            .shuffle = false,
                                            .init = "c",
                                            .out = "d",
                                            .checkpoint_every{.steps = 1, .seconds = 2},
                                            .keep = 8,
                                            .time_limit_seconds = 9,
                                            .dry_run = true,
                                            .progress = ProgressStyle::bar,
                                            .compute = compute,
                                            .on_step{},
                                            .config = "e"};
  [[maybe_unused]] const EvalOptions eval{.weights = "a", .problem = problem, .compute = compute};
  [[maybe_unused]] const PredictOptions predict{
      .weights = "a", .problem = problem, .output = "b", .keep_columns{"c"}, .compute = compute};
}

void use_results() {
  [[maybe_unused]] const StepInfo step{
      .step = 1, .epoch = 2, .samples = 3, .loss = 4, .gradient_norm = 5, .learning_rate = 6};
  const Evaluation eval{.samples = 1,
                        .loss = 2,
                        .accuracy = 3,
                        .auc = 4,
                        .baseline_accuracy = 5,
                        .pr_auc = 6,
                        .positive_class = "a",
                        .classes{ClassScore{.name = "a", .samples = 1, .precision = 2, .recall = 3}},
                        .rmse = 7,
                        .r2 = 8};
  const Failure failure{.kind = FailureKind::storage,
                        .message = "a",
                        .step = 1,
                        .collective = "b",
                        .culprits{Culprit{.rank = 2, .host = "c"}}};
  const Result result{
      .ranks = 1,
      .steps = 2,
      .samples = 3,
      .train_loss = 4,
      .eval = eval,
      .step_ms = 5,
      .weights_hash = 6,
      .resumed_from_step = 7,
      .failure = failure,
      .stopped = true,
      .straggler = Straggler{.rank = 8, .host = "a", .seconds = 9},
      .phase_ms = PhaseTimes{.batch = 1, .forward = 2, .backward = 3, .reduce = 4, .update = 5, .wait = 6},
      .extra_fields{ExtraField{.name = "b", .json = "10"}}};
  EXPECT(result.exit_code() == 6);
  EXPECT(to_json(result).find(R"("straggler":{"rank":8,"host":"a","seconds":9.0)") != std::string::npos);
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
  EXPECT(evaluate(job, {.weights = "run/model.safetensors", .problem = problem}).eval->r2 > 0.999);
  return predict(job, {.weights = "run/model.safetensors", .problem = problem, .output = "predictions.csv"});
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
