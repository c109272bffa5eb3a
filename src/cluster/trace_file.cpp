#include "cluster/trace_file.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <fstream>

#include "cluster/runtime.hpp"
#include "core/atomic_file.hpp"
#include "core/error.hpp"
#include "core/text.hpp"

namespace lockstep {
namespace {

// About 100 MB, which a viewer still opens.
std::size_t max_spans_a_rank(const Job& job) { return std::clamp(1'000'000 / job.size(), 1'000, 250'000); }

// The folder is often that of --out, which does not exist at first, and may be deleted later.
void make_folder_for(const std::filesystem::path& path) {
  std::error_code left_to_the_write;
  std::filesystem::create_directories(path.parent_path(), left_to_the_write);
}

constexpr std::string_view kTraceStart = "{\"traceEvents\":[\n";

void refuse_to_replace_other_file(const std::filesystem::path& path) {
  std::error_code missing;
  if (!exists(path, missing)) return;
  if (is_regular_file(path, missing)) {
    std::string start(kTraceStart.size(), '\0');
    if (std::ifstream(path).read(start.data(), std::ssize(start)).gcount() == 0 || start == kTraceStart) return;
  }
  refuse("--trace would replace {}, which is no trace of lockstep's; choose another name", path.string());
}

void try_writing(const std::filesystem::path& path) {
  make_folder_for(path);
  if (std::error_code left_to_the_write; std::filesystem::is_directory(path, left_to_the_write)) {
    throw_error(FailureKind::storage, "cannot write {}: it is a folder, and --trace needs a file's name",
                path.string());
  }
  refuse_to_replace_other_file(path);
  AtomicFile(path).write("trial");
}

}  // namespace

void start_trace(Job& job, const std::filesystem::path& path) {
  job.phase(fmt::format("preparing {}", path.string()));
  if (job.rank() == 0) try_writing(path);
  job.barrier("the start of the trace");  // The ranks' clocks agree as closely as they leave it.
  job.runtime().activity().start_trace(max_spans_a_rank(job));
}

void write_trace(Job& job, const std::filesystem::path& path) {
  job.phase(fmt::format("writing {}", path.string()));
  const Trace& trace = *job.runtime().activity().trace();
  const bool cut_short = trace.is_full();
  const std::vector<std::string> events =
      job.gather_text(trace.to_events(job.rank(), job.runtime().host().name), kEndOfJob);
  if (job.rank() != 0) return;
  make_folder_for(path);
  refuse_to_replace_other_file(path);  // The job itself may have written it.
  AtomicFile file(path);
  for (const std::string& text : events) {
    file.write(&text == events.data() ? kTraceStart : ",\n");
    file.write(text);
    job.progress();
  }
  file.write("\n]}\n");
  file.commit();
  job.note(fmt::format(
      "saved {}{}", path.string(),
      cut_short ? fmt::format(", with each rank's first {} spans", format_count(max_spans_a_rank(job))) : ""));
}

}  // namespace lockstep
