#include "exchange/sparse.hpp"

#include <limits>
#include <numeric>

#include "cluster/runtime.hpp"
#include "core/error.hpp"
#include "core/sparse_gradient.hpp"
#include "core/text.hpp"

namespace lockstep {
namespace {

class SparseExchange final : public Exchange {
 public:
  SparseExchange(Runtime& runtime, const Network& network, Backend& backend, Collective& collective)
      : runtime_(runtime),
        backend_(backend),
        collective_(collective),
        weights_(backend.allocate(network.flat_size() * sizeof(float))),
        gradients_(backend.allocate(network.flat_size() * sizeof(float) + sizeof(StepSums))),
        sparse_(std::make_unique<SparseGradient>(network.stages().front().width, network.features())),
        counts_(runtime.size()),
        starts_(runtime.size()) {
    runtime.checked("setting up the sparse exchange", 0, [&] { world_ = duplicate(runtime.world()); });
  }

  std::string description() const override { return "each rank updates the weights that a batch touches"; }

  std::span<float> weights() const override { return weights_.floats(); }
  std::span<float> gradients() const override { return gradients_.floats().first(weights().size()); }
  SparseGradient* sparse_gradient() const override { return sparse_.get(); }
  StepSums* sums() const override { return reinterpret_cast<StepSums*>(&gradients_.floats()[weights().size()]); }
  std::vector<Range> owned() const override { return {{0, weights().size()}}; }

  void reduce() override {
    const std::size_t dense_begin = sparse_->tensor().end;
    collective_.await(
        collective_.all_reduce(sum_in_place(gradients_.floats().subspan(dense_begin)), "all-reduce of the gradients"));
    if (runtime_.size() > 1) sum_sparse_gradients();
    float sparse_squares = 0;
    backend_.sum_of_squares(sparse_->values(), &sparse_squares);
    backend_.sum_of_squares(gradients().subspan(dense_begin), &sums()->gradient_squares);
    sums()->gradient_squares += sparse_squares;
  }

  void publish() override {}
  void await_weights() override {}

 private:
  // All ranks add in the order of the ranks, and so get the same bits.
  void sum_sparse_gradients() {
    const std::size_t total = share_counts();
    const std::size_t outputs = sparse_->outputs();
    all_features_.resize(total);
    all_values_.resize(total * outputs);
    runtime_.blocking("all-gather of the sparse gradients", total * (1 + outputs) * sizeof(float), [&] {
      all_gather(sparse_->features().data(), all_features_.data(), MPI_UINT32_T);
      for (int& count : counts_) count *= static_cast<int>(outputs);
      all_gather(sparse_->values().data(), all_values_.data(), MPI_FLOAT);
    });
    sparse_->restart(total);
    for (std::size_t i = 0; i < total; ++i) sparse_->add(all_features_[i], 1, &all_values_[i * outputs]);
  }

  std::size_t share_counts() {
    const auto own = static_cast<int>(sparse_->features().size());
    runtime_.blocking("all-gather of the sparse gradients' sizes", sizeof own, [&] {
      check_mpi(MPI_Allgather(&own, 1, MPI_INT, counts_.data(), 1, MPI_INT, world_.get()), "MPI_Allgather");
    });
    const std::size_t total = std::accumulate(counts_.begin(), counts_.end(), std::size_t{0});
    if (constexpr std::size_t kMost = std::numeric_limits<int>::max(); total * sparse_->outputs() > kMost) {
      refuse("a batch touches {} of the first layer, and the limit is {}; lower --batch-size",
             format_count(total * sparse_->outputs(), "weight"), format_count(kMost));
    }
    return total;
  }

  void all_gather(const void* own, void* all, MPI_Datatype type) {
    std::exclusive_scan(counts_.begin(), counts_.end(), starts_.begin(), 0);
    check_mpi(
        MPI_Allgatherv(own, counts_[runtime_.rank()], type, all, counts_.data(), starts_.data(), type, world_.get()),
        "MPI_Allgatherv");
  }

  Runtime& runtime_;
  Backend& backend_;
  Collective& collective_;
  Communicator world_;
  Buffer weights_;
  Buffer gradients_;  ///< With the sums behind them. The first matrix's pages are never written, so take no memory.
  std::unique_ptr<SparseGradient> sparse_;
  std::vector<int> counts_;
  std::vector<int> starts_;
  std::vector<std::uint32_t> all_features_;
  std::vector<float> all_values_;
};

}  // namespace

std::unique_ptr<Exchange> make_sparse_exchange(Job& job, const Network& network, Backend& backend,
                                               Collective& collective, MemoryBudget& memory) {
  if (backend.streams() != nullptr) refuse("sparse data is for CPUs; add --device cpu");
  const std::size_t floats = 2 * network.flat_size() - network.parameters().front().range.size();
  memory.reserve(static_cast<double>(floats * sizeof(float)), "the model's weights and gradients");
  return std::make_unique<SparseExchange>(job.runtime(), network, backend, collective);
}

}  // namespace lockstep
