#include "core/error.hpp"

#include <array>
#include <cerrno>
#include <system_error>

namespace lockstep {
namespace {

struct KindInfo {
  std::string_view name;
  int exit_code;
};

// In the order of FailureKind.
constexpr std::array<KindInfo, 9> kKinds{{{"internal", 1},
                                          {"input", 2},
                                          {"absent", 3},
                                          {"silent", 3},
                                          {"stalled", 3},
                                          {"network", 3},
                                          {"mismatch", 4},
                                          {"non_finite", 5},
                                          {"storage", 6}}};

}  // namespace

std::string_view name_of(FailureKind kind) { return kKinds.at(static_cast<std::size_t>(kind)).name; }

int exit_code_of(FailureKind kind) { return kKinds.at(static_cast<std::size_t>(kind)).exit_code; }

std::string errno_text() { return std::generic_category().message(errno); }

}  // namespace lockstep
