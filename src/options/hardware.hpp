#pragma once

#include "lockstep/options.hpp"
#include "options/option_table.hpp"

namespace lockstep {

void declare_memory(OptionTable& table, TrainOptions& options);
Option& declare_max_shard_size(OptionTable& table, std::uint64_t& bytes);

}  // namespace lockstep
