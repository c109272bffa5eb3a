#include "support/deferred_backend.hpp"

#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <deque>
#include <exception>
#include <thread>
#include <vector>

#include "backend/cpu/cpu_backend.hpp"
#include "backend/streams.hpp"
#include "support/host_stream.hpp"

namespace lockstep {
namespace {

class Queue final : public HostStream, public WorkQueue, public std::enable_shared_from_this<Queue> {
 public:
  explicit Queue(bool eager) : eager_(eager) {}

  void enqueue(Task task) override { push({std::move(task)}); }
  void follow(Request fence) {
    if (fence.queue == nullptr) return;
    push({[] { return true; }, dynamic_cast<Queue&>(*fence.queue).shared_from_this(), fence.ticket});
  }
  std::uint64_t end() const { return done_ + entries_.size(); }

  bool finished(std::uint64_t ticket) override { return run_until(ticket, true); }

  // A rank that is failing waits for nobody.
  void drain() {
    if (std::uncaught_exceptions() > 0) entries_.clear();
    while (!finished(end())) std::this_thread::yield();
  }

 private:
  struct Entry {
    Task task;
    std::shared_ptr<Queue> leader;
    std::uint64_t leader_ticket = 0;
  };

  void push(Entry entry) {
    entries_.push_back(std::move(entry));
    if (eager_) run_until(end(), false);
  }

  bool run_until(std::uint64_t ticket, bool drives_leaders) {
    for (; done_ < ticket && !entries_.empty(); ++done_) {
      const Entry& entry = entries_.front();
      if (entry.leader && entry.leader->done_ < entry.leader_ticket) {
        if (!drives_leaders || !entry.leader->finished(entry.leader_ticket)) return false;
      }
      if (!entry.task()) return false;
      entries_.pop_front();
    }
    return true;
  }

  bool eager_;
  std::deque<Entry> entries_;
  std::uint64_t done_ = 0;
};

class DeferredStream final : public Stream {
 public:
  explicit DeferredStream(bool eager) : queue_(std::make_shared<Queue>(eager)) {}

  void* native() override { return static_cast<HostStream*>(queue_.get()); }
  void follow(Request fence) override { queue_->follow(fence); }
  Request fence() override { return {queue_.get(), queue_->end()}; }

  const std::shared_ptr<Queue>& queue() const { return queue_; }

 private:
  std::shared_ptr<Queue> queue_;
};

class DeferredBackend final : public Backend, private Streams {
 public:
  std::string description() const override { return "CPU, deferred"; }
  Precision precision() const override { return Precision::fp32; }

  // Freeing waits for the device, as cudaFree does.
  Buffer allocate(std::size_t bytes) override {
    const auto memory = std::make_shared<Buffer>(allocate_host(bytes));
    return {memory->as<std::byte>().data(), bytes, [memory, queue = compute_.queue()](std::byte*) { queue->drain(); }};
  }
  Buffer allocate_readback(std::size_t bytes) override { return allocate(bytes); }

  void upload(std::span<std::byte> target, const Writer& write) override {
    std::vector<std::byte> staged(target.size(), std::byte{0xff});
    write(staged);
    compute_.queue()->enqueue([target, staged = std::move(staged)] {
      std::ranges::copy(staged, target.begin());
      return true;
    });
  }
  void download(std::span<std::byte> target, std::span<const std::byte> source) override {
    defer([target, source](Backend& cpu) { cpu.download(target, source); });
  }
  void copy(std::span<float> target, const float* source) override {
    defer([target, source](Backend& cpu) { cpu.copy(target, source); });
  }

  Request fence() override { return compute_.fence(); }
  Streams* streams() override { return this; }

  // The operation is copied, as a kernel's arguments are.
  void run(const Operation& operation) override {
    defer([operation](Backend& cpu) { cpu.run(operation); });
  }

 private:
  Stream& compute() override { return compute_; }
  Stream& side() override { return side_; }
  std::string bus_id() const override {
    const char* const name = std::getenv("STAND_IN_GPU");
    return name != nullptr ? name : std::to_string(getpid());
  }

  void defer(const std::function<void(Backend&)>& call) {
    compute_.queue()->enqueue([cpu = cpu_, call] {
      call(*cpu);
      return true;
    });
  }

  std::shared_ptr<Backend> cpu_ = make_cpu_backend(1);
  DeferredStream compute_{false};
  DeferredStream side_{true};
};

}  // namespace

std::unique_ptr<Backend> make_deferred_backend() { return std::make_unique<DeferredBackend>(); }

}  // namespace lockstep
