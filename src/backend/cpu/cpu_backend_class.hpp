#pragma once

#include <memory>
#include <vector>

#include "backend/backend.hpp"
#include "backend/cpu/products.hpp"
#include "backend/cpu/team.hpp"
#include "kernels/layer_norm.hpp"

namespace lockstep {

/// What `make_cpu_backend` makes. Each group of calls is defined in a file of its own.
class CpuBackend final : public Backend {
 public:
  CpuBackend(int threads, ProductsFactory make_products);

  std::string description() const override;
  Precision precision() const override { return precision_; }
  Buffer allocate(std::size_t bytes) override;
  Buffer allocate_readback(std::size_t bytes) override;
  void upload(std::span<std::byte> target, const Writer& write) override;
  void download(std::span<std::byte> target, std::span<const std::byte> source) override;
  Request fence() override;

  void dense(ConstMatrix input, DenseView<const float> layer, Fused after, Matrix output) override;
  void dense_parameter_gradients(ConstMatrix input, ConstMatrix output_gradient, DenseView<float> gradients) override;
  void dense_input_gradient(ConstMatrix input, Fused before, ConstMatrix weight, ConstMatrix output_gradient,
                            Matrix input_gradient) override;

  void activate(Activation kind, ConstMatrix input, Matrix output) override;
  void activation_gradient(Activation kind, ConstMatrix input, ConstMatrix output, ConstMatrix output_gradient,
                           Matrix input_gradient) override;
  void dropout(const DropoutMask& mask, ConstMatrix input, Matrix output) override;

  void layer_norm(ConstMatrix input, NormView<const float> layer, Matrix output) override;
  void layer_norm_gradients(ConstMatrix input, const float* weight, ConstMatrix output_gradient,
                            NormView<float> gradients, Matrix input_gradient) override;

  void loss(Loss kind, ConstMatrix outputs, ConstMatrix targets, float* row_losses, Matrix gradient) override;
  void weigh_by_class(const float* class_weights, const float* classes, Matrix values) override;

  void sum(std::span<const float> values, float* total) override;
  void sum_of_squares(std::span<const float> values, float* total) override;

  void decide(const StepSums* sums, const GateRule& rule, Gate* gate) override;
  void update(const UpdateRule& rule, const Gate* gate, const UpdateView& view) override;

 private:
  Precision precision_;
  Team team_;
  std::vector<std::unique_ptr<Products>> engines_;  ///< One for each member of the team.
  std::vector<RowNorm> row_norms_;                  ///< Scratch, which only grows.
};

}  // namespace lockstep
