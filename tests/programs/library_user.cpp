// Uses the public API alone, in the way that its argument names. It throws if a result is wrong.

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdlib>
#include <lockstep/mpi.hpp>
#include <lockstep/train.hpp>
#include <thread>
#include <vector>

namespace {

using lockstep::Job;

void expect(bool holds, const char* what) {
  if (!holds) throw std::runtime_error(std::string("wrong: ") + what);
}

void use_collectives(Job& job) {
  std::vector<float> sums(1000, static_cast<float>(job.rank()));
  job.all_reduce(std::span(sums), "sums");
  expect(2 * sums.back() == static_cast<float>(job.size() * (job.size() - 1)), "the sum");
  std::array<std::int64_t, 1> minimum{-job.rank()};
  job.all_reduce(std::span(minimum), "the least", lockstep::ReduceOp::min);
  expect(minimum[0] == 1 - job.size(), "the least");
  std::vector<int> ranks(job.size());
  const std::array own{job.rank()};
  job.all_gather(std::span(own), std::span(ranks), "the ranks");
  for (int rank = 0; rank < job.size(); ++rank) expect(ranks[rank] == rank, "the ranks");
  job.barrier("the end");
}

// The odd ranks and the even ones are a job each, and MPI still works afterwards.
int adopt_halves() {
  int rank = 0;
  MPI_Comm half = MPI_COMM_NULL;
  expect(MPI_Init(nullptr, nullptr) == MPI_SUCCESS && MPI_Comm_rank(MPI_COMM_WORLD, &rank) == MPI_SUCCESS &&
             MPI_Comm_split(MPI_COMM_WORLD, rank % 2, rank, &half) == MPI_SUCCESS,
         "starting MPI");
  {
    Job job = lockstep::adopt(half);
    expect(job.rank() == rank / 2, "the rank");
    use_collectives(job);
  }
  expect(MPI_Barrier(MPI_COMM_WORLD) == MPI_SUCCESS && MPI_Comm_free(&half) == MPI_SUCCESS, "MPI afterwards");
  return MPI_Finalize();
}

class Line final : public lockstep::CustomData {
  std::uint64_t rows() const override { return 101; }
  std::size_t features() const override { return 1; }
  void read_features(std::uint64_t row, std::span<float> x) const override { x[0] = static_cast<float>(row) / 100; }
  void read_labels(std::uint64_t row, std::span<double> y) const override {
    y[0] = static_cast<double>(row) / 50 + 0.5;
  }
};

class Spinner final : public lockstep::CustomLayer {
  void forward(std::span<const float>, std::span<const float>, std::span<float>) const override {
    for (volatile bool for_ever = true; for_ever;) continue;
  }
  void backward(std::span<const float>, std::span<const float>, std::span<const float>, std::span<float>,
                std::span<float>) const override {}
};

// Twice the squared error at half the rate makes the very steps of the built-in loss.
lockstep::Result train_on_own_parts(Job& job, const std::string& model) {
  lockstep::TrainOptions options;
  options.problem = {.data = "@line", .model = model};
  options.optimizer = {.kind = lockstep::OptimizerKind::sgd, .learning_rate = 0.25};
  options.compute.device = lockstep::Device::cpu;
  options.problem.extensions.data["line"] = std::make_shared<Line>();
  options.problem.extensions.layers["spinner"] = std::make_shared<Spinner>();
  const lockstep::Result built_in = lockstep::train(job, options);

  options.optimizer.learning_rate /= 2;
  options.problem.extensions.loss = [](std::span<const float> outputs, std::span<const float> targets,
                                       std::span<float> gradient) {
    gradient[0] = 4 * (outputs[0] - targets[0]);
    return 2 * (outputs[0] - targets[0]) * (outputs[0] - targets[0]);
  };
  std::uint64_t steps = 0;
  options.on_step = [&](const lockstep::StepInfo& info) { expect(info.step == ++steps, "the steps' order"); };
  lockstep::Result own = lockstep::train(job, options);
  expect(steps == own.steps && own.weights_hash == built_in.weights_hash, "the weights");
  expect(std::abs(*own.train_loss / *built_in.train_loss - 2) < 1e-5, "the loss");
  return own;
}

class Identity final : public lockstep::CustomLayer {
  void forward(std::span<const float>, std::span<const float> x, std::span<float> y) const override {
    std::ranges::copy(x, y.begin());
  }
  void backward(std::span<const float>, std::span<const float>, std::span<const float> dy, std::span<float> dx,
                std::span<float>) const override {
    std::ranges::copy(dy, dx.begin());
  }
};

// The built-in layers after a program's own take longer than the timeout.
lockstep::Result train_long_after_own_layer(Job& job) {
  lockstep::TrainOptions options{.steps = 1};
  options.problem = {.data = "synthetic:rows=16384", .model = "@same,2048,2048,2048,1"};
  options.batch_size = 16384;
  options.compute.threads = 1;
  options.problem.extensions.layers["same"] = std::make_shared<Identity>();
  return lockstep::train(job, options);
}

lockstep::Result train_two_models(Job& job) {
  lockstep::train(job, {.steps = 10, .out = "first"});
  return lockstep::train(job, {.steps = 100, .out = "second"});
}

[[noreturn]] void train_and_linger(Job& job) {
  lockstep::train(job, {.steps = 1, .out = "run"});
  for (job.note("lingering");; job.progress()) std::this_thread::sleep_for(std::chrono::milliseconds(10));
}

// Many times, since a register may still point to the last.
void leak() {
  for (int count = 0; count < 10; ++count) {
    void* volatile block = std::malloc(12345);
    expect(block != nullptr, "the allocation");
  }
}

}  // namespace

int main(int argc, char** argv) {
  const std::string use = argc > 1 ? argv[1] : "";
  if (use == "adopt") return adopt_halves();
  if (use == "long-layers") return lockstep::run_job({.timeout_seconds = 1, .json = true}, train_long_after_own_layer);
  return lockstep::run_job({.timeout_seconds = use == "spin" ? 2.0 : 30.0, .json = true}, [&](Job& job) {
    if (use == "parts" || use == "spin") return train_on_own_parts(job, use == "spin" ? "@spinner,1" : "1");
    if (use == "two-models") return train_two_models(job);
    if (use == "train-and-linger") train_and_linger(job);
    if (use == "leak") leak();
    if (use == "other-root") job.broadcast_text("text", job.rank() == 1 ? 1 : 0, "same");
    if (use == "other-kind")
      job.rank() == 1 ? job.barrier("same") : static_cast<void>(job.broadcast_text("", 0, "same"));
    std::array<float, 1> value{};
    if (use == "other-operation")
      job.all_reduce(std::span(value), "same", job.rank() == 1 ? lockstep::ReduceOp::max : lockstep::ReduceOp::sum);
    use_collectives(job);
    return lockstep::Result{};
  });
}
