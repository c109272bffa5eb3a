#include "cluster/result_line.hpp"

#include <cstdlib>

#include "core/console.hpp"

namespace lockstep {

bool publish_result(const Result& result, bool json) {
  if (const char* const word = std::getenv(kSupervisorVariable)) return print_error_line(word + to_json(result));
  return !json || print_line(to_json(result));
}

}  // namespace lockstep
