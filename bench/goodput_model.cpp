// Prints the table of modelled goodput in docs/long-runs.md: the real restart policy, run through simulated months.

#include <fmt/format.h>

#include "support/simulated_month.hpp"

int main() {
  using lockstep::ClusterModel;
  constexpr int kMonths = 20;
  fmt::print("| Hosts | A host fails every 30 days | Every 180 days | Every 3 years |\n| --- | --- | --- | --- |\n");
  for (const int hosts : {4, 16, 64, 256, 1024}) {
    fmt::print("| {} |", hosts);
    for (const double days : {30, 180, 1095}) {
      const ClusterModel model{.hosts = hosts, .seconds_between_faults = days * ClusterModel::kDay};
      double sum = 0;
      for (int seed = 0; seed < kMonths; ++seed) sum += lockstep::SimulatedMonth(model, seed).run().goodput;
      fmt::print(" {:.1f}% |", 100 * sum / kMonths);
    }
    fmt::print("\n");
  }
}
