#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "core/error.hpp"
#include "nn/build_options.hpp"
#include "nn/graph.hpp"

namespace lockstep {

/// One layer, as it is being recorded. Each of `Builder`'s layers is defined with one, in its file in layers/.
class LayerDraft {
 public:
  /// `kind` is for messages, as in "dense, 128 wide".
  LayerDraft(const Builder& builder, std::string_view name, std::string_view kind, std::vector<Value> inputs);

  Graph& graph() const { return graph_; }
  const BuildOptions& options() const { return options_; }
  const std::string& name() const { return node_.name; }
  bool learns() const { return node_.wiring.learns; }

  /// The result holds until the next is added. Without an initializer it starts at 0. An empty `tensor` takes the
  /// layer's own name.
  Parameter& parameter(std::string_view tensor, std::vector<std::size_t> shape, Role role, Initializer initialize = {});
  /// A matrix named "weight" that only matmuls and lookups read, so that it can stay in 16 bits if it is frozen.
  ParameterId weight_matrix(std::vector<std::size_t> shape, Initializer initialize, std::size_t row_multiple = 1);
  /// Keeps the gradient of a parameter apart, as rows of `width`, of which a batch touches few.
  void make_sparse(const Parameter& parameter, std::size_t width);
  /// One that an earlier layer owns. Its gradient is whole only after that layer's backward.
  void borrow(ParameterId id);
  /// Gives the layer one more input, which the data must supply.
  void add_input(const Input& input) { node_.inputs.push_back(graph_.add_input(input)); }

  Value finish(std::unique_ptr<Layer> layer, Shape output, Traits traits = {});

  /// Refuses, with the layer's name and then the message, unless the condition `holds`.
  template <class... Args>
  void require(bool holds, fmt::format_string<Args...> message, Args&&... args) const {
    if (!holds) refuse("{} {}", name(), fmt::format(message, std::forward<Args>(args)...));
  }
  /// For a width, a count or a window. The limit also catches a negative number that has wrapped round.
  void require_size(std::string_view what, std::size_t size, std::size_t minimum = 1) const;
  void require_shape(Shape shape) const;
  void require_image(Shape input) const;
  void require_window(Window window) const;
  void require_rate(double dropout) const;
  /// What `window` makes of `input`.
  Shape windowed(Shape input, Window window) const;

 private:
  Parameter described(std::string_view tensor, std::vector<std::size_t> shape, Role role) const;

  Graph& graph_;
  const BuildOptions& options_;
  std::string path_;  ///< Its name behind its scopes.
  Node node_;
};

/// Refuses a value that `graph` did not give. `user` names what it was passed to.
void require_own_value(const Graph& graph, const Value& value, std::string_view user);

}  // namespace lockstep
