#include "backend/streams.hpp"
#include "cluster/gather.hpp"
#include "cluster/runtime.hpp"
#include "comm/nccl/communicator.hpp"
#include "core/clock.hpp"

namespace lockstep {
namespace {

// A call costs tens of microseconds whatever its size, so a smaller model is better off with one all-reduce.
constexpr std::size_t kMinShardedFloats = std::size_t{1} << 20;
constexpr std::size_t kMaxShardedFloats = std::size_t{16} << 20;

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
        stream_(backend.streams()->side()) {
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
    return repeat_all_reduce(reduction, 1, label);
  }

  // As in nccl-tests, no stream waits for another between them.
  Request repeat_all_reduce(const Reduction& reduction, std::uint64_t times, std::string_view label) override {
    begin(label, reduction.bytes());
    for (std::uint64_t i = 0; i < times && reduction.count > 0; ++i)
      enqueue([&](void* stream) { communicator_->begin_all_reduce(reduction, stream); });
    return stream_.fence();
  }

  void await(Request request) override { compute_.follow(request); }

  bool gains_from_sharding(std::size_t bytes) override { return bytes >= kMinShardedFloats * sizeof(float); }
  std::size_t min_floats() const override { return kMinShardedFloats; }
  std::size_t max_floats() const override { return kMaxShardedFloats; }

  Range own_part(Range run) const override {
    const std::size_t begin = run.begin + runtime_.rank() * equal_part(run.size());
    return {begin, runtime_.rank() == runtime_.size() - 1 ? run.end : begin + equal_part(run.size())};
  }

  Request reduce_scatter(std::span<float> addends, std::string_view label) override {
    const std::size_t part = equal_part(addends.size());
    const std::span<float> own = addends.subspan(runtime_.rank() * part, part);
    const std::span<float> rest = addends.subspan(runtime_.size() * part);
    begin(label, addends.size_bytes());
    if (part > 0) enqueue([&](void* stream) { communicator_->begin_reduce_scatter(addends.data(), own, stream); });
    if (!rest.empty()) enqueue([&](void* stream) { communicator_->begin_all_reduce(sum_in_place(rest), stream); });
    return stream_.fence();
  }

  Request all_gather(std::span<float> gathered, const float* source, std::string_view label) override {
    if (source != nullptr) backend_.copy(slice(gathered, own_part({0, gathered.size()})), source);
    const std::size_t part = equal_part(gathered.size());
    const std::span<float> own = gathered.subspan(runtime_.rank() * part, part);
    const std::span<float> rest = gathered.subspan(runtime_.size() * part);
    begin(label, gathered.size_bytes());
    if (part > 0) enqueue([&](void* stream) { communicator_->begin_all_gather(own, gathered.data(), stream); });
    if (!rest.empty())
      enqueue([&](void* stream) { communicator_->begin_broadcast(rest, runtime_.size() - 1, stream); });
    return stream_.fence();
  }

 private:
  // NCCL's parts are all equal. The few floats that they leave over are the last rank's, and get a call of their own.
  std::size_t equal_part(std::size_t floats) const {
    return floats / runtime_.size() / kCacheLineFloats * kCacheLineFloats;
  }

  void begin(std::string_view label, std::size_t bytes) {
    runtime_.activity().begin_collective(label, bytes);
    stream_.follow(compute_.fence());
  }

  template <class Call>
  void enqueue(const Call& call) {
    or_fail(runtime_, [&] {
      call(stream_.native());
      // Until then the kernel may not be in the stream, and an event would not cover it.
      runtime_.wait_until([&] { return communicator_->ready(); });
    });
  }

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
    runtime_.wait(stream_.fence());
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
  Stream& stream_;
  std::shared_ptr<NcclCommunicator> communicator_ = std::make_shared<NcclCommunicator>();
};

}  // namespace

std::unique_ptr<Collective> make_nccl_collective(Job& job, Backend& backend) {
  return std::make_unique<NcclCollective>(job, backend);
}

NcclId share_nccl_id(Job& job) {
  return broadcast_value(job, job.rank() == 0 ? make_nccl_id() : NcclId{}, 0, "sending NCCL's unique ID");
}

void try_lone_nccl_sum(const NcclId& id, int rank, int ranks, std::span<float> values,
                       const std::function<void()>& joined, const std::function<bool()>& stream_is_idle) {
  NcclCommunicator communicator;
  communicator.begin_joining(id, rank, ranks);
  for (Backoff backoff; !communicator.ready();) backoff.pause();
  joined();
  communicator.begin_all_reduce(sum_in_place(values), nullptr);
  for (Backoff backoff; !communicator.ready() || !stream_is_idle();) backoff.pause();
}

}  // namespace lockstep
