#include "checkpoint/store.hpp"

#include <algorithm>
#include <fstream>

#include "cluster/gather.hpp"
#include "cluster/joint_error.hpp"
#include "cluster/runtime.hpp"
#include "core/error.hpp"
#include "core/text.hpp"

namespace lockstep {
namespace {

namespace fs = std::filesystem;

constexpr std::size_t kPieceBytes = std::size_t{4} << 20;

/// Nothing if the file cannot be read whole, or is not as it was written.
std::optional<Buffer> read_if_sound(const fs::path& path, Monitor& monitor) {
  monitor.phase("reading " + path.string());
  std::error_code error;
  const std::size_t size = fs::file_size(path, error);
  if (error) return {};
  Buffer bytes = allocate_host(size);
  std::ifstream file(path, std::ios::binary);
  for (std::size_t done = 0; done < size; done += kPieceBytes) {
    file.read(&bytes.as<char>()[done], static_cast<std::streamsize>(std::min(kPieceBytes, size - done)));
    monitor.progress();
  }
  return file && has_sound_checksum(bytes.as<std::byte>()) ? std::optional(std::move(bytes)) : std::nullopt;
}

struct Offer {
  std::uint64_t bytes = 0;  ///< 0 for none.
  std::uint64_t step = 0;
};

}  // namespace

fs::path CheckpointStore::path_of(std::uint64_t step) const { return folder_.path() / checkpoint_name(step); }

std::optional<Checkpoint> CheckpointStore::load_newest() {
  Offer own;
  Buffer bytes;
  std::vector<std::string> own_damaged;
  for (const std::uint64_t step :
       folder_.writes_here() ? checkpoint_steps_in(folder_.path()) : std::vector<std::uint64_t>()) {
    if (std::optional<Buffer> sound = read_if_sound(path_of(step), job_)) {
      bytes = std::move(*sound);
      own = {bytes.as<std::byte>().size(), step};
      break;
    }
    own_damaged.push_back(fmt::format("{} on {}", path_of(step).string(), job_.runtime().host().name));
  }
  std::vector<std::string> damaged = job_.all_gather_text(format_list(own_damaged), "looking for checkpoints");
  std::erase(damaged, "");
  const std::vector<Offer> offers = all_gather_value(job_, own, "looking for checkpoints");
  const auto newest =
      std::ranges::max_element(offers, {}, [](Offer offer) { return std::pair(offer.bytes > 0, offer.step); });
  if (newest->bytes == 0 && damaged.empty()) return {};
  if (newest->bytes == 0) {
    throw JointError(FailureKind::input,
                     fmt::format("every checkpoint is damaged or unreadable: {}. Restore one; or to start afresh, "
                                 "remove them or choose another --out",
                                 format_list(damaged)),
                     {});
  }
  if (!damaged.empty()) job_.note("warning: passing over what is damaged or unreadable: " + format_list(damaged));

  sender_ = static_cast<int>(newest - offers.begin());
  if (job_.rank() != sender_) bytes = allocate_host(newest->bytes);
  job_.broadcast(bytes.as<std::byte>(), sender_, "sending the checkpoint");
  return Checkpoint(path_of(newest->step).string(), std::move(bytes));
}

void CheckpointStore::write(std::uint64_t step, CheckpointDraft draft) {
  wait_for_write();
  write_failed_ = false;
  write_ = std::async(std::launch::async, [this, step, draft = std::move(draft)]() mutable {
    try {
      write_and_prune(step, std::move(draft).seal().as<std::byte>());
    } catch (...) {
      write_failed_ = true;
      throw;
    }
  });
}

void CheckpointStore::wait_for_write() {
  if (!write_.valid()) return;
  job_.phase(fmt::format("writing a checkpoint in {}", folder_.path().string()));
  write_.wait();
}

void CheckpointStore::check_write() const {
  if (write_failed_.load(std::memory_order_relaxed)) write_.get();
}

// Any that are newer than `step` are damaged, and must not push out the sound ones.
std::vector<std::uint64_t> CheckpointStore::steps_up_to(std::uint64_t step) const {
  std::vector<std::uint64_t> steps = checkpoint_steps_in(folder_.path());
  std::erase_if(steps, [&](std::uint64_t other) { return other > step; });
  return steps;
}

bool CheckpointStore::make_room(std::uint64_t step, std::uint64_t bytes) const {
  for (std::vector<std::uint64_t> steps = steps_up_to(step); folder_.free_bytes() < bytes; steps.pop_back()) {
    if (steps.size() <= 1) return false;
    std::error_code left_for_next_time;
    fs::remove(path_of(steps.back()), left_for_next_time);
  }
  return true;
}

void CheckpointStore::write_and_prune(std::uint64_t step, std::span<const std::byte> bytes) const {
  make_room(step, bytes.size() + reserved_bytes_);
  folder_.write(checkpoint_name(step), [&](AtomicFile&& file) {
    file.write(bytes, job_);
    file.commit();
  });
  for (std::uint64_t kept = 0; const std::uint64_t other : steps_up_to(step)) {
    std::error_code left_for_next_time;
    if (++kept > keep_) fs::remove(path_of(other), left_for_next_time);
  }
}

}  // namespace lockstep
