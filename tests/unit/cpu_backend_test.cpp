#include "backend/cpu/cpu_backend.hpp"

#include <omp.h>

#include <future>

#include "backend/cpu/cpu_backend_class.hpp"
#include "support/allocations.hpp"
#include "support/backend_conformance.hpp"
#include "support/helpers.hpp"

namespace lockstep {
namespace {

std::vector<BackendMaker> cpu_makers() {
  const std::pair<std::string, MatmulEngineFactory> engines[] = {{"Eigen", make_eigen_matmul},
                                                                 {"Blocked", make_blocked_matmul}};
  std::vector<BackendMaker> makers;
  for (const auto& [name, factory] : engines) {
    for (const int threads : {1, 3}) {
      makers.push_back({name + std::to_string(threads),
                        [threads, make = factory] { return std::make_unique<CpuBackend>(threads, make); }});
    }
  }
  return makers;
}

INSTANTIATE_TEST_SUITE_P(Cpu, BackendConformance, testing::ValuesIn(cpu_makers()), maker_name);

INSTANTIATE_TEST_SUITE_P(Cpu, SequenceConformance, testing::ValuesIn(cpu_makers()), maker_name);

BackendMaker convolving(const std::string& name, ConvolverFactory make, int threads) {
  return {name + std::to_string(threads),
          [=] { return std::make_unique<CpuBackend>(threads, make_blocked_matmul, make); }};
}

INSTANTIATE_TEST_SUITE_P(Cpu, ImageConformance,
                         testing::Values(convolving("Plain", make_plain_convolver, 2),
                                         convolving("Fastest", make_fastest_convolver, 1),
                                         convolving("Fastest", make_fastest_convolver, 3)),
                         maker_name);

INSTANTIATE_TEST_SUITE_P(Cpu, ModelConformance,
                         testing::Values(convolving("Fastest", make_fastest_convolver, 1),
                                         convolving("Fastest", make_fastest_convolver, 3)),
                         maker_name);

/// Every call of a back end, on square matrices.
class Exercise {
 public:
  Exercise(std::unique_ptr<Backend> backend, std::size_t size)
      : rig_(std::move(backend)),
        input_(rig_.put(random_floats(size * size, 1), size, size)),
        hidden_(rig_.result(size, size)),
        output_(rig_.result(size, size)),
        gradient_(rig_.result(size, size)),
        vectors_(rig_.put(Floats(3 * size), 3, size)) {}

  void run() {
    rig_->run(op::Dense{input_, {input_, input_.data}, Fused::relu, output_});
    rig_->run(op::LayerNorm{output_, {input_.data, input_.data}, hidden_});
    rig_->run(op::Activate{Activation::gelu, hidden_, output_});
    rig_->run(op::ComputeLoss{
        Loss::ce, output_, {.classes = reinterpret_cast<std::int32_t*>(vectors_.row(0))}, vectors_.row(1), gradient_});
    rig_->run(op::ComputeLoss{Loss::bce, output_, {.values = input_.data}, vectors_.row(1), gradient_});
    rig_->run(op::ActivationGradient{Activation::tanh, input_, input_, gradient_, output_});
    rig_->run(op::Dropout{{{1}, 0.5F}, output_, gradient_});
    rig_->run(op::LayerNormGradients{hidden_, input_.data, gradient_, {vectors_.row(1), vectors_.row(2)}, output_});
    rig_->run(op::DenseInputGradient{input_, Fused::relu, {input_}, output_, hidden_});
    rig_->run(op::DenseParameterGradients{input_, hidden_, {gradient_, vectors_.row(1)}});
    rig_->run(op::Sum{output_.values(), &sums_.loss});
    rig_->run(op::SumOfSquares{gradient_.values(), &sums_.gradient_squares});
    rig_->run(op::ComputeScaling{&sums_, 0, &scaling_});
    rig_->run(op::Update{{.step_size = 0.1F}, &scaling_, {input_.values(), gradient_.data}});
  }

  Floats result_of_runs(int runs) {
    for (int done = 0; done < runs; ++done) run();
    return rig_.get(input_);
  }

 private:
  BackendRig rig_;
  Matrix input_;
  Matrix hidden_;
  Matrix output_;
  Matrix gradient_;
  Matrix vectors_;
  StepSums sums_;
  GradientScaling scaling_;
};

std::size_t allocations_in_second_run(std::unique_ptr<Backend> backend, std::size_t size) {
  Exercise exercise(std::move(backend), size);
  exercise.run();
  const std::size_t before = heap_allocations();
  exercise.run();
  return heap_allocations() - before;
}

TEST(CpuBackend, AllocatesNothingOnceAShapeHasBeenSeen) {
  for (const int threads : {1, 3}) {
    for (const std::size_t size : {31, 401}) EXPECT_EQ(allocations_in_second_run(make_cpu_backend(threads), size), 0U);
    // Large enough that Eigen's own buffers would not fit on the stack.
    EXPECT_EQ(allocations_in_second_run(std::make_unique<CpuBackend>(threads, make_eigen_matmul), 401), 0U);
  }
}

TEST(CpuBackend, SeveralRunAtOnceAndRepeatTheirBits) {
  const auto compute = [] { return Exercise(make_cpu_backend(1), 101).result_of_runs(10); };
  const Floats alone = compute();
  ASSERT_NE(alone, random_floats(alone.size(), 1));
  std::vector<std::future<Floats>> results(3);
  for (auto& result : results) result = std::async(std::launch::async, compute);
  for (auto& result : results) EXPECT_TRUE(result.get() == alone);
}

TEST(CpuBackend, SumsDependOnNeitherThreadsNorAlignment) {
  const Floats values = random_floats(1'000'003, 1);
  const auto totals = [&](int threads, std::size_t offset) {
    Floats shifted(offset);
    shifted.insert(shifted.end(), values.begin(), values.end());
    const auto backend = make_cpu_backend(threads);
    Floats result(2);
    backend->run(op::Sum{std::span(shifted).subspan(offset), &result[0]});
    backend->run(op::SumOfSquares{std::span(shifted).subspan(offset), &result[1]});
    return result;
  };
  for (const int threads : {2, 3, 7}) EXPECT_EQ(totals(threads, threads), totals(1, 0));
}

TEST(CpuBackend, FlushesDenormalsOnEveryThread) {
  constexpr std::size_t kSize = 200;
  // A denormal operand, and then a denormal result.
  for (const auto& [left, right] : {std::pair{1e-40F, 1e20F}, std::pair{1e-21F, 1e-21F}}) {
    for (const BackendMaker& maker : cpu_makers()) {
      BackendRig rig(maker.make());
      const Matrix output = rig.result(kSize, kSize);
      rig->run(op::Dense{rig.put(Floats(kSize * kSize, left), kSize, kSize),
                         {rig.put(Floats(kSize * kSize, right), kSize, kSize), rig.put(Floats(kSize)).data()},
                         Fused::nothing,
                         output});
      EXPECT_TRUE(rig.get(output) == Floats(kSize * kSize)) << maker.name;
    }
  }
}

TEST(CpuBackend, LeavesTheCallersSettingsAlone) {
  const int limit = omp_get_max_threads();
  for (const BackendMaker& maker : cpu_makers()) Exercise(maker.make(), 101).run();
  EXPECT_EQ(omp_get_max_threads(), limit);
  const volatile float smallest_normal = std::numeric_limits<float>::min();
  EXPECT_GT(smallest_normal / 4, 0);
}

TEST(CpuBackend, DescribesItselfAndRefusesNoThreads) {
  EXPECT_EQ(CpuBackend(2, make_eigen_matmul).description(), "CPU, 2 threads, Eigen");
  expect_refusal([] { make_cpu_backend(0); }, "0 threads");
}

TEST(Team, SharesOnlyALargeLoop) {
  const auto parts = [](ParallelLoop loop) {
    std::vector<Range> seen(3);
    Team(3).run_members(loop, [&](Range part, std::size_t member) { seen[member] = part; });
    return seen;
  };
  EXPECT_EQ(parts({.count = 40, .cost = 1, .unit = 16}), (std::vector<Range>{{0, 40}, {}, {}}));
  EXPECT_EQ(parts({.count = 40, .cost = 1'000'000, .unit = 16}), (std::vector<Range>{{0, 16}, {16, 32}, {32, 40}}));
}

TEST(Team, PassesOnAnErrorFromAnyThread) {
  const auto fail_last = [](Range, std::size_t member) {
    if (member == 2) throw Error(FailureKind::internal, "the last part");
  };
  expect_error(FailureKind::internal, [&] { Team(3).run_members({1'000'000}, fail_last); }, "the last part");
}

}  // namespace
}  // namespace lockstep
