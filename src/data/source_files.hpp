#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "lockstep/monitor.hpp"
#include "lockstep/read_options.hpp"

namespace lockstep {

/// The file of that name if there is one, and otherwise those that it matches as a glob, in byte order.
std::vector<std::string> expand_glob(const std::string& pattern);

/// In lower case, and behind any `.gz`.
std::string inner_extension(const std::string& file);

/// By the first file's extension, behind any `.gz`, unless `requested` says. `automatic` stands for IDX or .npy, which
/// are told by their first bytes.
DataFormat format_of(const std::vector<std::string>& files, DataFormat requested);

/// The Parquet files in `folder` and in its partitions, in byte order.
std::vector<std::string> parquet_parts_in(const std::string& folder, Monitor& monitor);

/// A glob for the files in `folder` that look like the parts of one data set. Empty if there are none.
std::string glob_for_parts(const std::string& folder);

/// Whether `--data` names LIBSVM files, without opening any.
bool names_sparse_data(const std::string& pattern, DataFormat requested);

bool names_shards(std::string_view pattern);

/// The pattern with `{rank}` filled in.
std::string shard_of(std::string pattern, int rank);

/// Files that the pattern would name for ranks that the job does not have.
std::vector<std::string> shards_left_unread(const std::string& pattern, int ranks);

}  // namespace lockstep
