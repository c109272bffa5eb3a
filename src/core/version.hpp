#pragma once

#include <string_view>

namespace lockstep {

/// The release, such as "0.2.0". No stored file depends on it.
std::string_view version();

/// A hash of the library's sources, such as "3fa81c0d92be", which tells builds between releases apart.
std::string_view source_hash();

/// The version and the source hash, as in "0.2.0 (sources 3fa81c0d92be)". The ranks of a job must agree on it.
std::string_view describe_build();

}  // namespace lockstep
