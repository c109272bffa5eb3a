#include <gtest/gtest.h>

#include "cli/command_line.hpp"
#include "lockstep/options.hpp"
#include "lockstep/result.hpp"
#include "support/helpers.hpp"

namespace lockstep {
namespace {

TEST(ResultLine, OfASuccess) {
  EXPECT_EQ(to_json({2, 10, 320, 0.25, Evaluation{100, 0.5, 0.75}, 1.5, 0xabc}),
            R"({"status":"ok","exit_code":0,"ranks":2,"steps":10,"samples":320,"train_loss":0.25,)"
            R"("eval":{"samples":100,"loss":0.5,"accuracy":0.75,"auc":null,"baseline_accuracy":null,)"
            R"("pr_auc":null,"positive_class":null,"rmse":null,"r2":null,"classes":null},"step_ms":1.5,)"
            R"("weights_hash":"0000000000000abc","resumed_from_step":null,"failure":null,)"
            R"("straggler":null,"phase_ms":null})");
}

TEST(ResultLine, OfAFailureStaysOneLineOfUtf8) {
  const Failure failure{FailureKind::stalled, "\"a\\b\"\n\xff.npy", 7, "sum", {{1, "n\xe9"}}};
  EXPECT_EQ(to_json({.ranks = 3, .failure = failure}),
            R"({"status":"failed","exit_code":3,"ranks":3,"steps":0,"samples":0,"train_loss":null,"eval":null,)"
            R"("step_ms":null,"weights_hash":null,"resumed_from_step":null,"failure":{"kind":"stalled",)"
            R"("message":"\"a\\b\"\n)"
            "\uFFFD"
            R"(.npy","step":7,"collective":"sum","culprits":[{"rank":1,"host":"n)"
            "\uFFFD"
            R"("}]},"straggler":null,"phase_ms":null})");
}

class Options : public testing::Test {
 protected:
  Options() {
    table_.add("b,batch-size", "Samples", options_.batch_size);
    table_.add("steps", "Steps", options_.steps);
    table_.add("seed", "Seed", options_.seed);
    table_.add("lr", "Rate", options_.optimizer.learning_rate);
    table_.add("out", "DIR", "Folder", options_.out);
    table_.add("loss", "Loss", options_.problem.loss, kLossNames);
    table_.add_seconds("timeout", "Wait", timeout_seconds_);
    table_.add_flag("dry-run", "Stop", options_.dry_run);
  }

  void parse(const std::vector<std::string>& arguments) { parse_arguments(table_, arguments); }
  void refused(const std::vector<std::string>& arguments, std::string_view words) {
    expect_refusal([&] { parse(arguments); }, words);
  }

  TrainOptions options_;
  double timeout_seconds_ = 30;
  OptionTable table_;
};

TEST_F(Options, SetTheirVariablesAndNoOthers) {
  parse({"-b", "8", "--lr", "-1", "--dry-run", "--loss=MSE", "--timeout", "2m", "--out=a b,c=d"});
  EXPECT_EQ(options_.batch_size, 8);
  EXPECT_EQ(options_.optimizer.learning_rate, -1);
  EXPECT_TRUE(options_.dry_run);
  EXPECT_EQ(options_.problem.loss, Loss::mse);
  EXPECT_EQ(timeout_seconds_, 120);
  EXPECT_EQ(options_.out, "a b,c=d");
  EXPECT_FALSE(options_.steps);
}

TEST_F(Options, TheLastOfTwoCounts) {
  parse({"--steps", "1", "--dry-run", "--steps", "2", "--dry-run=false"});
  EXPECT_EQ(options_.steps, 2);
  EXPECT_FALSE(options_.dry_run);
}

TEST_F(Options, BadValuesAreRefusedByName) {
  refused({"--steps", "1e3"}, "--steps takes a whole number");
  refused({"--loss", "l1"}, "choose from auto, ce, bce, mse");
  refused({"--out", ""}, "--out is empty");
  refused({"--out", "--dry-run"}, "--out needs a value");
  refused({"--steps"}, "steps");
  refused({"data.npy"}, "unexpected argument 'data.npy'");
}

TEST_F(Options, ASlipGetsASuggestionAndAStrangerNone) {
  refused({"--batch_size=4"}, "unknown option --batch_size; did you mean --batch-size?");
  refused({"--batch", "4"}, "did you mean --batch-size?");
  refused({"-lr", "0.1"}, "unknown option -lr; did you mean --lr?");
  refused({"-batch-size=4"}, "unknown option -batch-size; did you mean --batch-size?");
  refused({"--np", "2"}, "unknown option --np; see --help");
}

TEST_F(Options, HelpShowsDefaultsChoicesAndTheExample) {
  const std::string help = help_for(table_, {"tool [options]", "A tool.", "tool --lr 1"});
  for (const char* words : {"-b, --batch-size N", "(default: 0)", "(default: 30s)", "auto, ce, bce", "tool --lr 1"}) {
    EXPECT_NE(help.find(words), std::string::npos) << words;
  }
}

}  // namespace
}  // namespace lockstep
