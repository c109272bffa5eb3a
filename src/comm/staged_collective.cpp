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
      download(piece, static_cast<const std::byte*>(reduction.source) + done);
      on_host_->await(on_host_->all_reduce(
          {piece.data(), piece.data(), piece.size() / size_of(reduction.type), reduction.type, reduction.op}, label));
      upload(static_cast<std::byte*>(reduction.target) + done, piece);
    }
    return {};
  }

  // The upload is already in order with the back end's work.
  void await(Request /*request*/) override {}

  std::size_t min_floats() const override { return on_host_->min_floats(); }
  std::size_t max_floats() const override { return std::min(on_host_->max_floats(), stage_.floats().size()); }
  Range own_part(Range run) const override { return on_host_->own_part(run); }

  Request reduce_scatter(std::span<float> addends, std::string_view label) override {
    if (runtime_.size() == 1) return {};
    const std::span<float> staged = stage_.floats().first(addends.size());
    const Range own = own_part({0, addends.size()});
    download(std::as_writable_bytes(staged), addends.data());
    on_host_->await(on_host_->reduce_scatter(staged, label));
    upload(addends.data() + own.begin, std::as_bytes(slice(staged, own)));
    return {};
  }

  Request all_gather(std::span<float> gathered, const float* own, std::string_view label) override {
    const std::span<float> staged = stage_.floats().first(gathered.size());
    const Range part = own_part({0, gathered.size()});
    download(std::as_writable_bytes(slice(staged, part)), own != nullptr ? own : gathered.data() + part.begin);
    on_host_->await(on_host_->all_gather(staged, nullptr, label));
    upload(gathered.data(), std::as_bytes(staged));
    return {};
  }

 private:
  void download(std::span<std::byte> staged, const void* source) {
    if (staged.empty()) return;
    backend_.download(staged, {static_cast<const std::byte*>(source), staged.size()});
    runtime_.wait(backend_.fence());
  }

  void upload(void* target, std::span<const std::byte> staged) {
    if (staged.empty()) return;
    backend_.upload({static_cast<std::byte*>(target), staged.size()},
                    [&](std::span<std::byte> bytes) { std::ranges::copy(staged, bytes.begin()); });
  }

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
