#pragma once

#include <functional>
#include <map>

#include "backend/cuda/command.hpp"
#include "backend/cuda/runtime.hpp"

namespace lockstep {

/// "AddKernel", or a plan's kind.
std::string name_of(const Command& command);

/// Times each command on the GPU, and writes the sums to a JSON file when it ends. Commands then run one by one, and
/// the host waits for each submission.
class Profile {
 public:
  explicit Profile(std::string path) : path_(std::move(path)) {}
  Profile(const Profile&) = delete;
  Profile& operator=(const Profile&) = delete;
  ~Profile();

  /// Only submissions that would run as a graph are timed, which leaves out start-up and trials.
  void count_graph(bool is_new);
  void begin(const Command& command, cudaStream_t stream);
  void end_submission(cudaStream_t stream, const std::function<void()>& wait);

 private:
  struct Total {
    std::size_t calls = 0;
    double seconds = 0;
  };

  void mark(cudaStream_t stream);

  std::string path_;
  bool repeats_ = false;            ///< This submission.
  std::vector<std::string> names_;  ///< Of its commands.
  std::vector<CudaEvent> marks_;    ///< Before each, after the last, and then spare ones.
  std::map<std::string, Total> totals_;
  std::size_t submissions_ = 0;
  std::size_t repeated_submissions_ = 0;
};

}  // namespace lockstep
