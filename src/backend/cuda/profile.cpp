#include "backend/cuda/profile.hpp"

#include <cxxabi.h>

#include <fstream>
#include <nlohmann/json.hpp>
#include <utility>

#include "core/console.hpp"

namespace lockstep {

std::string name_of(const Command& command) {
  if (const auto* const call = std::get_if<LibraryCall>(&command)) return call->plan->kind;
  const char* const mangled =
      std::visit([](const auto& kernel) { return typeid(kernel).name(); }, std::get<KernelLaunch>(command).kernel);
  const std::unique_ptr<char, decltype(&std::free)> name(abi::__cxa_demangle(mangled, nullptr, nullptr, nullptr),
                                                         std::free);
  return name ? std::string(name.get()).substr(std::string_view("lockstep::").size()) : mangled;
}

Profile::~Profile() {
  try {
    nlohmann::json report{{"submissions", submissions_}, {"repeated_submissions", repeated_submissions_}};
    for (const auto& [name, total] : totals_)
      report["kernels"][name] = {{"calls", total.calls}, {"seconds", total.seconds}};
    std::ofstream file;
    file.exceptions(std::ios::failbit | std::ios::badbit);
    file.open(path_);
    file << report << '\n';
    file.close();
  } catch (const std::exception&) {
    say("warning: cannot write the GPU's profile to " + path_);
  }
}

void Profile::count_graph(bool is_new) { repeats_ = !is_new; }

void Profile::mark(cudaStream_t stream) {
  if (marks_.size() == names_.size()) marks_.push_back(make_cuda_event(cudaEventDefault));
  check_cuda(cudaEventRecord(marks_[names_.size()].get(), stream), "cudaEventRecord");
}

void Profile::begin(const Command& command, cudaStream_t stream) {
  if (!repeats_) return;
  mark(stream);
  names_.push_back(name_of(command));
}

void Profile::end_submission(cudaStream_t stream, const std::function<void()>& wait) {
  ++submissions_;
  if (!std::exchange(repeats_, false)) return;
  ++repeated_submissions_;
  mark(stream);
  wait();
  for (std::size_t i = 0; i < names_.size(); ++i) {
    float milliseconds = 0;
    check_cuda(cudaEventElapsedTime(&milliseconds, marks_[i].get(), marks_[i + 1].get()), "cudaEventElapsedTime");
    Total& total = totals_[names_[i]];
    ++total.calls;
    total.seconds += milliseconds / 1e3;
  }
  names_.clear();
}

}  // namespace lockstep
