#pragma once

#include <stdexcept>
#include <string>
#include <string_view>

namespace lockstep {

/// Why a job ended early. Each kind has a fixed exit code.
enum class FailureKind {
  internal,    ///< An exception, a crash, or an error from MPI, NCCL or CUDA.
  input,       ///< Bad options, data or weights.
  absent,      ///< A rank never joined, or left early.
  silent,      ///< A rank is frozen, dead or cut off.
  stalled,     ///< A rank is alive but does not advance.
  network,     ///< All ranks entered a collective and none finished it.
  mismatch,    ///< Ranks differ in options, data, build, collective or weights.
  non_finite,  ///< NaN or infinity in a loss or gradient.
  storage,     ///< A result could not be written.
};

std::string_view name_of(FailureKind kind);
int exit_code_of(FailureKind kind);

class Error : public std::runtime_error {
 public:
  Error(FailureKind kind, const std::string& message) : std::runtime_error(message), kind_(kind) {}
  FailureKind kind() const { return kind_; }

 private:
  FailureKind kind_;
};

}  // namespace lockstep
