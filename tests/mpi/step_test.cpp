#include <gtest/gtest.h>

#include <algorithm>
#include <limits>

#include "data/open_dataset.hpp"
#include "engine/problem.hpp"
#include "mpi/test_job.hpp"
#include "support/allocations.hpp"
#include "train/starting_weights.hpp"
#include "train/stepper.hpp"

namespace lockstep {
namespace {

constexpr std::uint64_t kStretches = 20;
constexpr std::uint64_t kStepsInAStretch = 8;  // Two epochs, with their short last batches.

// Open MPI grows its free lists now and then. What a step allocates shows in every stretch.
template <class Call>
std::size_t fewest_allocations_in_a_stretch(Call run) {
  std::size_t fewest = std::numeric_limits<std::size_t>::max();
  for (std::uint64_t stretch = 0; stretch < kStretches; ++stretch) {
    const std::size_t before = heap_allocations_of_this_thread();
    for (std::uint64_t i = 0; i < kStepsInAStretch; ++i) run(stretch * kStepsInAStretch + i);
    fewest = std::min(fewest, heap_allocations_of_this_thread() - before);
  }
  return fewest;
}

class Step : public testing::TestWithParam<std::tuple<Transport, std::string>> {};

TEST_P(Step, AllocatesNothingOfItsOwn) {
  const auto& [transport, width] = GetParam();
  Job& job = test_job();
  TrainOptions options;
  options.problem = {.data = "synthetic:rows=100,classes=3",
                     .normalize = Normalize::standard,
                     .model = width + ",relu,16,layernorm,gelu,dropout:0.1,3"};
  options.optimizer = {.clip_norm = 1, .schedule = ScheduleKind::cosine};
  Engine engine(job, {.collective = transport, .threads = 1});
  std::unique_ptr<Dataset> data = open_dataset({options.problem.data}, engine.memory(), job);
  TrainingProblem problem =
      resolve_training(options, outline_of(job, options.problem), nullptr, std::move(data), engine.memory(), job);
  Model model(engine, problem.model, options.problem.extensions);
  const bool shards = engine.collective().gains_from_sharding(model.network().flat_size() * sizeof(float));
  model.allocate({shards ? Sharding::optimizer : Sharding::none});
  const Samples samples(std::move(problem.data.training), model);
  draw_starting_weights(model, samples, options);
  model.publish();
  const BatchPlan plan(samples.data().rows(), options.batch_size, options.seed, options.shuffle);
  Interruption interruption(job.runtime(), /*defers_errors=*/true);
  Stepper stepper(model, samples, plan,
                  {options.optimizer,
                   {kStretches * kStepsInAStretch},
                   {.batch_size = options.batch_size, .memory{options.batch_size}}},
                  interruption);

  const std::uint64_t hash_before = model.verify_weights();
  const std::size_t in_steps = fewest_allocations_in_a_stretch([&](std::uint64_t step) {
    stepper.launch(step, [] { return Votes(); });
    stepper.wait_for(step);
  });
  EXPECT_NE(model.verify_weights(), hash_before);

  // With several ranks, Open MPI takes a scratch block inside each all-reduce.
  const std::span<float> gradients = model.exchange().gradients();
  const std::size_t in_mpi = fewest_allocations_in_a_stretch([&](std::uint64_t) {
    engine.collective().await(engine.collective().all_reduce(sum_in_place(gradients), "a bare all-reduce"));
  });
  EXPECT_EQ(in_steps, job.size() == 1 ? 0 : in_mpi);
}

// The larger model is sharded, though its products are too small for oneDNN, which takes scratch memory.
INSTANTIATE_TEST_SUITE_P(Transports, Step,
                         testing::Combine(testing::Values(Transport::mpi, Transport::shm),
                                          testing::Values("16", "40,40,40,40")));

}  // namespace
}  // namespace lockstep
