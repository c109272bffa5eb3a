#include <gtest/gtest.h>

#include <cstdio>

#include "mpi/test_job.hpp"

namespace lockstep {
namespace {

Job* current_job = nullptr;

class FailuresOnly final : public testing::EmptyTestEventListener {
  void OnTestStart(const testing::TestInfo& test) override { test_name_ = test.name(); }

  void OnTestPartResult(const testing::TestPartResult& result) override {
    if (!result.failed()) return;
    std::fprintf(stderr, "rank %d failed %s at line %d: %s\n", test_job().rank(), test_name_, result.line_number(),
                 result.message());
  }

  const char* test_name_ = "";
};

Result run_tests(Job& job) {
  current_job = &job;
  if (job.rank() != 0) {
    testing::TestEventListeners& listeners = testing::UnitTest::GetInstance()->listeners();
    delete listeners.Release(listeners.default_result_printer());
    listeners.Append(new FailuresOnly);
  }
  const bool failed = RUN_ALL_TESTS() != 0;
  job.barrier("the end of the tests");  // So that every rank has spoken before one ends the job.
  if (failed) throw Error(FailureKind::internal, "tests failed on rank " + std::to_string(job.rank()));
  return {};
}

}  // namespace

Job& test_job() { return *current_job; }

}  // namespace lockstep

int main(int argc, char** argv) {
  testing::InitGoogleTest(&argc, argv);
  testing::GTEST_FLAG(catch_exceptions) = false;  // A stray exception leaves the ranks out of step, so it ends the job.
  return lockstep::run_job({.timeout_seconds = 60}, lockstep::run_tests);
}
