#include "backend/streams.hpp"
#include "cluster/gather.hpp"
#include "cluster/runtime.hpp"
#include "comm/nccl/communicator.hpp"
#include "core/clock.hpp"

namespace lockstep {
namespace {

// A fault goes straight to the watchdog. Unwinding would free device memory, which waits for the stuck kernel.
template <class Call>
void or_fail(Runtime& runtime, Call call) {
  try {
    call();
  } catch (...) {
    runtime.fail(std::current_exception());
  }
}

class NcclCollective final : public Collective {
 public:
  NcclCollective(Job& job, Backend& backend)
      : runtime_(job.runtime()),
        backend_(backend),
        compute_(backend.streams()->compute()),
        stream_(backend.streams()->open_stream()) {
    runtime_.watchdog().before_exit([communicator = communicator_] { communicator->abort(); });
    or_fail(runtime_, [&] { join(share_nccl_id(job)); });
    // A broken link leaves NCCL's kernel spinning, and the host waiting on a fence behind it.
    runtime_.check_in_waits(
        [&runtime = runtime_, communicator = communicator_] { or_fail(runtime, [&] { communicator->ready(); }); });
  }

  NcclCollective(const NcclCollective&) = delete;
  NcclCollective& operator=(const NcclCollective&) = delete;

  // A rank that is failing leaves the communicator for the watchdog to abort.
  ~NcclCollective() override {
    if (std::uncaught_exceptions() == 0) or_fail(runtime_, [&] { leave(); });
  }

  std::string description() const override { return "NCCL " + nccl_version(); }
  bool overlaps() const override { return true; }

  Buffer allocate(std::size_t bytes) override { return backend_.allocate(bytes); }

  Request all_reduce(const Reduction& reduction, std::string_view label) override {
    runtime_.activity().begin_collective(label, reduction.bytes());
    stream_->follow(compute_);
    if (reduction.count > 0) {
      or_fail(runtime_, [&] {
        communicator_->begin_all_reduce(reduction, stream_->native());
        // Until then the kernel may not be in the stream, and an event would not cover it.
        runtime_.wait_until([&] { return communicator_->ready(); });
      });
    }
    return stream_->fence();
  }

  void await(Request /*request*/) override { compute_.follow(*stream_); }

 private:
  // Joining takes long on a large job and shows no progress, so it gets the start-up's time.
  void join(const NcclId& id) {
    const JobOptions& options = runtime_.options();
    const double renewed_until = now_seconds() + options.startup_timeout_seconds - options.timeout_seconds;
    runtime_.blocking("joining NCCL's communicator", 0, [&] {
      communicator_->begin_joining(id, runtime_.rank(), runtime_.size());
      for (Backoff backoff; !communicator_->ready(); backoff.pause()) {
        if (options.startup_timeout_seconds == 0 || now_seconds() < renewed_until) runtime_.activity().advance();
      }
    });
  }

  void leave() {
    runtime_.wait(stream_->fence());
    runtime_.check_in_waits({});
    // All ranks meet first, so that none closes a connection that another's kernel still uses.
    runtime_.checked("leaving NCCL's communicator", 0, [&] {
      communicator_->begin_finalize();
      for (Backoff backoff; !communicator_->ready();) backoff.pause();
      communicator_->destroy();
    });
    runtime_.watchdog().before_exit({});
  }

  Runtime& runtime_;
  Backend& backend_;
  Stream& compute_;
  std::unique_ptr<Stream> stream_;
  std::shared_ptr<NcclCommunicator> communicator_ = std::make_shared<NcclCommunicator>();
};

}  // namespace

std::unique_ptr<Collective> make_nccl_collective(Job& job, Backend& backend) {
  return std::make_unique<NcclCollective>(job, backend);
}

NcclId share_nccl_id(Job& job) {
  return broadcast_value(job, job.rank() == 0 ? make_nccl_id() : NcclId{}, 0, "sending NCCL's unique ID");
}

void enqueue_lone_nccl_sum(const NcclId& id, int rank, int ranks, std::span<float> values) {
  NcclCommunicator communicator;
  communicator.begin_joining(id, rank, ranks);
  for (Backoff backoff; !communicator.ready();) backoff.pause();
  communicator.begin_all_reduce(sum_in_place(values), nullptr);
  for (Backoff backoff; !communicator.ready();) backoff.pause();
}

}  // namespace lockstep
