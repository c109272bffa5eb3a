#include "core/version.hpp"

#include <source_hash.h>

namespace lockstep {

std::string_view version() { return LOCKSTEP_VERSION; }

std::string_view source_hash() { return LOCKSTEP_SOURCE_HASH; }

std::string_view describe_build() { return LOCKSTEP_VERSION " (sources " LOCKSTEP_SOURCE_HASH ")"; }

}  // namespace lockstep
