#include "infer/output_file.hpp"

#include <filesystem>

#include "core/atomic_file.hpp"
#include "core/error.hpp"
#include "data/source_files.hpp"
#include "data/synthetic.hpp"

namespace lockstep {

// Each rank answers for the files that it reads.
void prepare_output(Job& job, const std::string& output, const std::vector<std::string>& inputs) {
  namespace fs = std::filesystem;
  job.phase("preparing " + output);
  std::error_code shows_later;
  const bool exists = fs::exists(output, shows_later);
  if (exists && !fs::is_regular_file(output, shows_later))
    refuse("--output {} is not a plain file; choose another name", output);
  for (const std::string& pattern : inputs) {
    if (!exists || pattern.empty() || is_synthetic(pattern)) continue;
    for (const std::string& input : expand_glob(shard_of(pattern, job.rank()))) {
      if (fs::equivalent(input, output, shows_later))
        refuse("--output {} would replace {}, which is an input; choose another name", output, input);
    }
  }
  if (job.rank() != 0) return;
  if (fs::path(output).has_parent_path()) fs::create_directories(fs::path(output).parent_path(), shows_later);
  const AtomicFile trial(output);
}

}  // namespace lockstep
