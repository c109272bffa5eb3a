#include "report/status_file.hpp"

#include <fcntl.h>
#include <fmt/format.h>

#include <fstream>
#include <utility>

#include "core/clock.hpp"
#include "core/error.hpp"
#include "core/json.hpp"

namespace lockstep {
namespace {

constexpr const char* kStatusName = ".status";

}  // namespace

StatusFile::StatusFile(const std::filesystem::path& folder, MetricsLog::WriteFile write_file, RunProgress start)
    : path_(folder / kStatusName), write_file_(std::move(write_file)), progress_(start) {
  create();
}

// Its length is fixed, so that it can be overwritten in place: without a sync, and on a full disk too.
std::string StatusFile::text() const {
  return fmt::format("{:255}\n", json_line({{"step", progress_.step},
                                            {"total_steps", progress_.total_steps},
                                            {"ranks", progress_.ranks},
                                            {"loss", or_null(progress_.loss)},
                                            {"seconds_left", or_null(progress_.seconds_left)},
                                            {"time", unix_seconds()}}));
}

void StatusFile::create() {
  write_file_(kStatusName, text());
  file_ = FileDescriptor(open(path_.c_str(), O_WRONLY | O_CLOEXEC));
}

void StatusFile::record(const StepRecord& step, double now) {
  loss_sum_ += step.loss_sum;
  samples_ += step.samples;
  if (now - written_at_seconds_ < 1) return;
  written_at_seconds_ = now;
  progress_.step = step.steps_done;
  progress_.loss = std::exchange(loss_sum_, 0) / static_cast<double>(std::exchange(samples_, 0));
  // The clock starts after the first step, which takes longer.
  if (!first_) first_ = {step.steps_done, now};
  if (const auto [first_step, first_seconds] = *first_; step.steps_done > first_step) {
    progress_.seconds_left = (now - first_seconds) * static_cast<double>(progress_.total_steps - step.steps_done) /
                             static_cast<double>(step.steps_done - first_step);
  }
  if (std::error_code unknown; !exists(path_, unknown)) return create();
  if (lseek(file_.get(), 0, SEEK_SET) == 0 && file_.write_all(text())) return;
  const std::string cause = errno_text();
  throw_error(FailureKind::storage, "cannot write {}: {}", path_.string(), cause);
}

std::optional<RunProgress> read_progress(const std::filesystem::path& folder) {
  try {
    const Json fields = Json::parse(std::ifstream(folder / kStatusName));
    const auto number = [&](const char* name) {
      return fields.at(name).is_null() ? std::nullopt : std::optional(fields.at(name).get<double>());
    };
    return RunProgress{fields.at("step"), fields.at("total_steps"), fields.at("ranks"),
                       number("loss"),    number("seconds_left"),   fields.at("time")};
  } catch (const Json::exception&) {
    return {};
  }
}

}  // namespace lockstep
