#include "comm/mpi_collective.hpp"

#include "cluster/runtime.hpp"
#include "comm/mpi_reducer.hpp"

namespace lockstep {
namespace {

class MpiCollective final : public Collective {
 public:
  explicit MpiCollective(Runtime& runtime) : runtime_(runtime), reducer_(runtime.activity()) {
    runtime.checked("setting up MPI's collectives", 0, [&] { world_ = duplicate(runtime.world()); });
  }

  std::string description() const override { return "MPI"; }

  Buffer allocate(std::size_t bytes) override { return allocate_host(bytes); }

  Request all_reduce(const Reduction& reduction, std::string_view label) override {
    runtime_.blocking(label, reduction.bytes(), [&] { reducer_.all_reduce(reduction, world_.get()); });
    return {};
  }

  void await(Request request) override { runtime_.wait(request); }

 private:
  Runtime& runtime_;
  Communicator world_;
  MpiReducer reducer_;
};

}  // namespace

std::unique_ptr<Collective> make_mpi_collective(Job& job) { return std::make_unique<MpiCollective>(job.runtime()); }

}  // namespace lockstep
