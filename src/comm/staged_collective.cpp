#include "comm/staged_collective.hpp"

#include <algorithm>

#include "cluster/runtime.hpp"
#include "comm/mpi_collective.hpp"

namespace lockstep {
namespace {

constexpr std::size_t kStageBytes = std::size_t{8} << 20;

class StagedCollective final : public Collective {
 public:
  StagedCollective(Job& job, Backend& backend)
      : runtime_(job.runtime()),
        backend_(backend),
        on_host_(make_mpi_collective(job)),
        stage_(backend.allocate_readback(kStageBytes)) {}

  std::string description() const override { return "MPI, staged through the host"; }

  Buffer allocate(std::size_t bytes) override { return backend_.allocate(bytes); }

  Request all_reduce(const Reduction& reduction, std::string_view label) override {
    // So that one GPU alone never waits for the host.
    if (runtime_.size() == 1 && reduction.source == reduction.target) return {};
    for (std::size_t done = 0; done < reduction.bytes(); done += kStageBytes) {
      const std::span piece = stage_.as<std::byte>().first(std::min(kStageBytes, reduction.bytes() - done));
      backend_.download(piece, {static_cast<const std::byte*>(reduction.source) + done, piece.size()});
      runtime_.wait(backend_.fence());
      on_host_->await(on_host_->all_reduce(
          {piece.data(), piece.data(), piece.size() / size_of(reduction.type), reduction.type, reduction.op}, label));
      backend_.upload({static_cast<std::byte*>(reduction.target) + done, piece.size()},
                      [&](std::span<std::byte> bytes) { std::ranges::copy(piece, bytes.begin()); });
    }
    return {};
  }

  // The upload is already in order with the back end's work.
  void await(Request /*request*/) override {}

 private:
  Runtime& runtime_;
  Backend& backend_;
  std::unique_ptr<Collective> on_host_;
  Buffer stage_;
};

}  // namespace

std::unique_ptr<Collective> make_staged_collective(Job& job, Backend& backend) {
  return std::make_unique<StagedCollective>(job, backend);
}

}  // namespace lockstep
