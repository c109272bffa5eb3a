#include "cluster/pmix_roll_call.hpp"

#include <dlfcn.h>
#include <pmix.h>

#include <atomic>
#include <cstdlib>
#include <thread>

#include "cluster/echo_error.hpp"
#include "core/blocked_signals.hpp"
#include "core/clock.hpp"
#include "core/error.hpp"

namespace lockstep {
namespace {

constexpr pmix_status_t kPending = 1;  // PMIx's own statuses are 0 or below.
// While a request about a rank is open, PMIx 5.0.3 answers another with no value, and crashes as it ends. The launcher
// may take seconds to answer one that came before the rank did.
constexpr double kSecondsForOpenQuestions = PMIX_VERSION_MAJOR >= 5 ? 15 : 0;

std::atomic<bool> connection_is_news_to_mpi = false;

void check_pmix(pmix_status_t status, const char* call) {
  if (status == PMIX_SUCCESS) return;
  throw EchoError(FailureKind::internal, fmt::format("{} failed: {}", call, PMIx_Error_string(status)));
}

pmix_info_t flag(const char* key) {
  pmix_info_t info{};
  const bool on = true;
  check_pmix(PMIx_Info_load(&info, key, &on, PMIX_BOOL), "PMIx_Info_load");
  return info;
}

struct ReleaseValue {
  void operator()(pmix_value_t* value) const { PMIX_VALUE_RELEASE(value); }
};
using Value = std::unique_ptr<pmix_value_t, ReleaseValue>;

bool is_text(const pmix_value_t* value) {
  return value != nullptr && value->type == PMIX_STRING && value->data.string != nullptr;
}

class PmixRollCall final : public RollCall, private WorkQueue {
 public:
  explicit PmixRollCall(const pmix_proc_t& self) : self_(self) {
    const Value size = get(PMIX_RANK_WILDCARD, PMIX_JOB_SIZE, &only_local_);
    check_pmix(size ? PMIX_SUCCESS : PMIX_ERR_NOT_FOUND, "PMIx_Get of the job's size");
    for (pmix_rank_t rank = 0; rank < size->data.uint32; ++rank) {
      const Value host = get(rank, PMIX_HOSTNAME, &only_local_);
      hosts_.emplace_back(is_text(host.get()) ? host->data.string : "");
    }
    questions_ = std::vector<Question>(hosts_.size());
  }

  // MPI holds the same connection, and has ended by now. A failure to close it has nothing left to spoil.
  ~PmixRollCall() override { static_cast<void>(PMIx_Finalize(nullptr, 0)); }

  int rank() const override { return static_cast<int>(self_.rank); }
  const std::vector<std::string>& hosts() const override { return hosts_; }

  Request offer(const std::string& topic, const std::string& text) override {
    pmix_value_t value{.type = PMIX_STRING, .data{.string = const_cast<char*>(text.c_str())}};
    check_pmix(PMIx_Put(PMIX_GLOBAL, key_of(topic).c_str(), &value), "PMIx_Put");
    check_pmix(PMIx_Commit(), "PMIx_Commit");
    fence_status_ = kPending;
    const auto done = [](pmix_status_t status, void* self) {
      static_cast<PmixRollCall*>(self)->fence_status_ = status;
    };
    const pmix_status_t status = PMIx_Fence_nb(nullptr, 0, &collect_data_, 1, done, this);
    if (status == PMIX_OPERATION_SUCCEEDED) return {};
    check_pmix(status, "PMIx_Fence_nb");
    return {this};
  }

  std::vector<std::string> collect(const std::string& topic) override {
    const double patience_ends = now_seconds() + kSecondsForOpenQuestions;
    std::vector<std::string> texts;
    for (pmix_rank_t rank = 0; rank < hosts_.size(); ++rank) {
      std::atomic<bool>& open = questions_[rank].open;
      bool has_turn = false;
      while (!(has_turn = !open.exchange(true)) && now_seconds() < patience_ends) {
        std::this_thread::sleep_for(std::chrono::milliseconds(1));
      }
      const Value text = get(rank, key_of(topic).c_str(), nullptr);
      if (has_turn) open = false;
      check_pmix(is_text(text.get()) ? PMIX_SUCCESS : PMIX_ERR_NOT_FOUND, "PMIx_Get");
      texts.emplace_back(text->data.string);
    }
    return texts;
  }

  void ask(int rank, const std::string& topic, std::function<void(const std::string&)> found) override {
    Question& question = questions_[rank];
    if (question.open.exchange(true)) return;
    question.whom = process(rank);
    question.key = key_of(topic);
    question.found = std::move(found);
    const auto answered = [](pmix_status_t status, pmix_value_t* value, void* asked) {
      Question& same = *static_cast<Question*>(asked);
      if (status == PMIX_SUCCESS && is_text(value)) same.found(value->data.string);
      same.open = false;
    };
    if (PMIx_Get_nb(&question.whom, question.key.c_str(), nullptr, 0, answered, &question) != PMIX_SUCCESS) {
      question.open = false;
    }
  }

 private:
  /// PMIx keeps pointers into it until it answers.
  struct Question {
    std::atomic<bool> open = false;
    pmix_proc_t whom{};
    std::string key;
    std::function<void(const std::string&)> found;
  };

  static std::string key_of(const std::string& topic) { return "lockstep." + topic; }

  pmix_proc_t process(pmix_rank_t rank) const {
    pmix_proc_t other = self_;
    other.rank = rank;
    return other;
  }

  Value get(pmix_rank_t rank, const char* key, const pmix_info_t* directive) const {
    const pmix_proc_t whom = process(rank);
    pmix_value_t* value = nullptr;
    const pmix_status_t status = PMIx_Get(&whom, key, directive, directive != nullptr ? 1 : 0, &value);
    return Value(status == PMIX_SUCCESS ? value : nullptr);
  }

  bool finished(std::uint64_t /*ticket*/) override {
    if (fence_status_ == kPending) return false;
    check_pmix(fence_status_, "PMIx_Fence_nb");
    return true;
  }

  pmix_proc_t self_;
  pmix_info_t only_local_ = flag(PMIX_OPTIONAL);
  pmix_info_t collect_data_ = flag(PMIX_COLLECT_DATA);
  std::vector<std::string> hosts_;
  std::vector<Question> questions_;
  std::atomic<pmix_status_t> fence_status_ = PMIX_SUCCESS;
};

}  // namespace

std::unique_ptr<RollCall> open_roll_call() {
  // Without a server, PMIx_Init fails in a way that crashes MPI_Init afterwards.
  if (std::getenv("PMIX_NAMESPACE") == nullptr) return nullptr;
  pmix_proc_t self{};
  const BlockedSignals for_the_thread_of_pmix;
  check_pmix(PMIx_Init(&self, nullptr, 0), "PMIx_Init");
  connection_is_news_to_mpi = true;
  return std::make_unique<PmixRollCall>(self);
}

}  // namespace lockstep

// This stands before PMIx's own. Open MPI 5 asks once, and on a yes it skips its PMIx_Init, never learns its rank, and
// fails with "local rank: Not found" (ompi_rte_init). A second PMIx_Init is harmless, but one after PMIx_Finalize
// crashes.
extern "C" int PMIx_Initialized() {
  if (lockstep::connection_is_news_to_mpi.exchange(false)) return 0;
  const auto original = reinterpret_cast<int (*)()>(dlsym(RTLD_NEXT, "PMIx_Initialized"));
  return original != nullptr ? original() : 0;
}
