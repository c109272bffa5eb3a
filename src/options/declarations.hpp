#pragma once

// Every option of lockstep's own commands. Each function adds to a table those that set a struct's fields.

#include "lockstep/job.hpp"
#include "lockstep/options.hpp"
#include "options/option_table.hpp"

namespace lockstep {

void declare(OptionTable& table, TrainOptions& options);
void declare(OptionTable& table, EvalOptions& options);
void declare(OptionTable& table, PredictOptions& options);
void declare(OptionTable& table, TokenizeOptions& options);
void declare(OptionTable& table, GenerateOptions& options);
void declare(OptionTable& table, ChatOptions& options);
void declare(OptionTable& table, ExportOptions& options);
void declare(OptionTable& table, ComputeOptions& options);
void declare(OptionTable& table, JobOptions& options);

/// An option that ranks must agree on, and its value.
struct OptionValue {
  std::string name;  ///< With its dashes.
  std::string text;
  Match match = Match::ranks;
};

template <class Options>
std::vector<OptionValue> values_to_match(Options options) {
  OptionTable table;
  declare(table, options);
  std::vector<OptionValue> values;
  for (const Option& option : table.options()) {
    if (option.match != Match::nobody) values.push_back({"--" + option.long_name(), option.compared(), option.match});
  }
  return values;
}

}  // namespace lockstep
