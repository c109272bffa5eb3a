#include "nn/workspace.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "core/text.hpp"

namespace lockstep {

Workspace::Workspace(const Network& network, Backend& backend, std::size_t most_rows, Use use, MemoryBudget& memory)
    : stages_(network.stages()), custom_(network.custom()) {
  const std::string purpose = fmt::format("the activations of {} at a time", format_count(most_rows, "row"));
  const auto allocate = [&](std::size_t width) {
    memory.reserve(static_cast<double>(most_rows) * static_cast<double>(width * sizeof(float)), purpose);
    return backend.allocate(most_rows * width * sizeof(float));
  };
  while (stages_[first_learning_stage_].parameters.empty()) ++first_learning_stage_;
  for (const Stage& stage : stages_) outputs_.push_back(allocate(stage.width));
  row_losses_ = allocate(1);
  if (use == Use::evaluation) return;
  const std::size_t widest = std::ranges::max_element(stages_, {}, &Stage::width)->width;
  for (Buffer& buffer : output_gradients_) buffer = allocate(widest);
}

Matrix Workspace::output_of(std::size_t stage) const {
  return {outputs_[stage].floats().data(), input_.rows, stages_[stage].width};
}

Matrix Workspace::output_gradient_of(std::size_t stage) const {
  return {output_gradients_[stage % 2].floats().data(), input_.rows, stages_[stage].width};
}

void Workspace::forward(Pass pass, InputRows input, Loss loss, ConstMatrix targets, PassListener& listener) {
  input_ = {input.data, input.rows, input.columns};
  pass.sparse_input = sparse_input_ = input.sparse;
  for (std::size_t i = 0; i < stages_.size(); ++i) {
    listener.before_forward(stages_[i]);
    stages_[i].layer->forward(pass, input_of(i), output_of(i));
  }
  const Matrix gradient = pass.training() ? output_gradient_of(stages_.size() - 1) : Matrix{};
  if (custom_.has_loss()) return custom_.loss(outputs(), targets, row_losses().data(), gradient);
  pass.backend.loss(loss, outputs(), targets, row_losses().data(), gradient);
}

void Workspace::weigh_by_class(const Pass& pass, const float* class_weights, ConstMatrix targets) {
  pass.backend.weigh_by_class(class_weights, targets.data, {row_losses().data(), targets.rows, 1});
  pass.backend.weigh_by_class(class_weights, targets.data, output_gradient_of(stages_.size() - 1));
}

void Workspace::backward(Pass pass, PassListener& listener) {
  pass.sparse_input = sparse_input_;
  for (std::size_t i = stages_.size(); i-- > first_learning_stage_;) {
    const Matrix input_gradient = i > first_learning_stage_ ? output_gradient_of(i - 1) : Matrix{};
    stages_[i].layer->backward(pass, input_of(i), output_of(i), output_gradient_of(i), input_gradient);
    listener.after_backward(stages_[i], input_gradient);
  }
}

}  // namespace lockstep
