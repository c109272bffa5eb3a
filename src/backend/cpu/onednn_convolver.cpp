#include <map>
#include <oneapi/dnnl/dnnl.hpp>
#include <tuple>
#include <unordered_map>

#include "backend/cpu/convolver.hpp"
#include "backend/cpu/one_thread.hpp"
#include "core/memory.hpp"

namespace lockstep {
namespace {

using Layout = dnnl::memory::desc;
using Tag = dnnl::memory::format_tag;
using Type = dnnl::memory::data_type;

enum class Direction { forward, parameter_gradients, input_gradient };

/// All that a plan depends on.
struct Geometry {
  Direction direction;
  std::size_t rows;
  Shape input;
  Shape output;
  Window window;
  bool has_bias;

  auto operator<=>(const Geometry&) const = default;

  static dnnl::memory::dims sizes(std::initializer_list<std::size_t> values) { return {values.begin(), values.end()}; }

  Layout images(Shape shape, Type type) const {
    return {sizes({rows, shape.channels, shape.height, shape.width}), type, Tag::nhwc};
  }
  Layout weight(Type type, Tag tag) const {
    return {sizes({output.channels, input.channels, window.size, window.size}), type, tag};
  }
  Layout bias() const { return has_bias ? Layout(sizes({output.channels}), Type::f32, Tag::x) : Layout(); }
};

/// Images stay channels-last from layer to layer. The weights are reordered, to or from oneDNN's own blocks, and what
/// is read is rounded to the type of the `factors`. Results are always fp32.
class OneDnnConvolver final : public Convolver {
 public:
  explicit OneDnnConvolver(Type factors) : factors_(factors) {}

  void compute(const op::Convolve& call) override {
    const bool has_bias = call.filters.bias != nullptr;
    run({Direction::forward, call.input.rows, call.input.shape, call.output.shape, call.window, has_bias},
        {call.input.data, call.output.data, call.filters.weight, call.filters.bias});
  }

  void compute(const op::ConvolutionParameterGradients& call) override {
    const bool has_bias = call.gradients.bias != nullptr;
    run({Direction::parameter_gradients, call.input.rows, call.input.shape, call.output_gradient.shape, call.window,
         has_bias},
        {call.input.data, call.output_gradient.data, call.gradients.weight, call.gradients.bias});
  }

  void compute(const op::ConvolutionInputGradient& call) override {
    const ConstTensor gradient = call.output_gradient;
    run({Direction::input_gradient, gradient.rows, call.input_gradient.shape, gradient.shape, call.window, false},
        {call.input_gradient.data, gradient.data, call.weight, nullptr});
  }

 private:
  /// The input, output, weight and bias; or their gradients, as the direction has it.
  template <class T>
  using Four = std::array<T, 4>;

  struct Operand {
    dnnl::memory ours;
    dnnl::memory theirs;  ///< The same, unless there is a `reorder`.
    dnnl::reorder reorder;
    bool is_result = false;
  };

  struct Plan {
    Four<Operand> operands;
    dnnl::primitive convolution;
    std::unordered_map<int, dnnl::memory> arguments;
  };

  void run(const Geometry& geometry, Four<const float*> pointers) {
    const OneThread one_thread;
    auto entry = plans_.find(geometry);
    if (entry == plans_.end()) entry = plans_.emplace(geometry, make_plan(geometry)).first;
    Plan& plan = entry->second;
    for (std::size_t i = 0; i < pointers.size(); ++i) {
      Operand& operand = plan.operands[i];
      if (pointers[i] != nullptr) operand.ours.set_data_handle(const_cast<float*>(pointers[i]));
      if (!operand.reorder) continue;
      operand.theirs.set_data_handle(reordered_[i].floats().data());
      if (!operand.is_result) operand.reorder.execute(stream_, operand.ours, operand.theirs);
    }
    plan.arguments.at(DNNL_ARG_SCRATCHPAD).set_data_handle(scratchpad_.floats().data());
    plan.convolution.execute(stream_, plan.arguments);
    for (Operand& operand : plan.operands) {
      if (operand.reorder && operand.is_result) operand.reorder.execute(stream_, operand.theirs, operand.ours);
    }
    stream_.wait();
  }

  // oneDNN 3 takes the engine first and the attributes last, where oneDNN 2 takes a descriptor.
  template <class Primitive, class... Arguments>
  typename Primitive::primitive_desc choose(const Geometry& geometry, const std::tuple<Arguments...>& operands,
                                            const auto&... hint) const {
    const auto stride = Geometry::sizes({geometry.window.stride, geometry.window.stride});
    const auto padding = Geometry::sizes({geometry.window.padding, geometry.window.padding});
    dnnl::primitive_attr attributes;
    attributes.set_scratchpad_mode(dnnl::scratchpad_mode::user);  // The next call may come from another thread.
    const auto describe = [&](const Arguments&... all) -> typename Primitive::primitive_desc {
#if DNNL_VERSION_MAJOR < 3
      return {typename Primitive::desc(all..., stride, padding, padding), attributes, engine_, hint...};
#else
      return {engine_, all..., stride, padding, padding, hint..., attributes};
#endif
    };
    return std::apply(describe, operands);
  }

  Plan make_plan(const Geometry& geometry) {
    constexpr auto kDirect = dnnl::algorithm::convolution_direct;
    const auto type_in = [&](Direction making_it) { return geometry.direction == making_it ? Type::f32 : factors_; };
    const Layout input = geometry.images(geometry.input, type_in(Direction::input_gradient));
    const Layout output = geometry.images(geometry.output, type_in(Direction::forward));
    const Layout weight = geometry.weight(type_in(Direction::parameter_gradients), Tag::any);
    const Layout bias = geometry.bias();
    const auto forward = choose<dnnl::convolution_forward>(
        geometry, std::tuple(dnnl::prop_kind::forward_training, kDirect, geometry.images(geometry.input, factors_),
                             geometry.weight(factors_, Tag::any), bias, output));
    if (geometry.direction == Direction::forward) {
      return plan_for(geometry, forward, {input, output, forward.weights_desc(), bias},
                      {DNNL_ARG_SRC, DNNL_ARG_DST, DNNL_ARG_WEIGHTS, DNNL_ARG_BIAS});
    }
    if (geometry.direction == Direction::input_gradient) {
      const auto chosen =
          choose<dnnl::convolution_backward_data>(geometry, std::tuple(kDirect, input, weight, output), forward);
      return plan_for(geometry, chosen, {input, output, chosen.weights_desc(), bias},
                      {DNNL_ARG_DIFF_SRC, DNNL_ARG_DIFF_DST, DNNL_ARG_WEIGHTS, DNNL_ARG_BIAS});
    }
    const auto chosen =
        choose<dnnl::convolution_backward_weights>(geometry, std::tuple(kDirect, input, weight, bias, output), forward);
    return plan_for(geometry, chosen, {input, output, chosen.diff_weights_desc(), bias},
                    {DNNL_ARG_SRC, DNNL_ARG_DIFF_DST, DNNL_ARG_DIFF_WEIGHTS, DNNL_ARG_DIFF_BIAS});
  }

  /// `theirs` and `names` are the layouts that oneDNN wants, and its names for them.
  Plan plan_for(const Geometry& geometry, const dnnl::primitive_desc& chosen, const Four<Layout>& theirs,
                Four<int> names) {
    const auto unbound = [&](const Layout& layout) { return dnnl::memory(layout, engine_, nullptr); };
    const Four<Layout> ours{geometry.images(geometry.input, Type::f32), geometry.images(geometry.output, Type::f32),
                            geometry.weight(Type::f32, Tag::oihw), geometry.bias()};
    Plan plan{{}, dnnl::primitive(chosen), {{DNNL_ARG_SCRATCHPAD, unbound(chosen.scratchpad_desc())}}};
    grow(scratchpad_, chosen.scratchpad_desc().get_size());
    for (std::size_t i = 0; i < (geometry.has_bias ? 4 : 3); ++i) {
      Operand& operand = plan.operands[i];
      operand.ours = operand.theirs = unbound(ours[i]);
      if (theirs[i] != ours[i]) {
        operand.theirs = unbound(theirs[i]);
        operand.is_result = names[i] == DNNL_ARG_DIFF_WEIGHTS;
        operand.reorder = operand.is_result ? dnnl::reorder(operand.theirs, operand.ours)
                                            : dnnl::reorder(operand.ours, operand.theirs);
        grow(reordered_[i], theirs[i].get_size());
      }
      plan.arguments.emplace(names[i], operand.theirs);
    }
    return plan;
  }

  Type factors_;
  dnnl::engine engine_{dnnl::engine::kind::cpu, 0};
  dnnl::stream stream_{engine_};
  std::map<Geometry, Plan> plans_;
  Four<Buffer> reordered_;
  Buffer scratchpad_;
};

}  // namespace

std::unique_ptr<Convolver> make_onednn_convolver(Storage factors) {
  return std::make_unique<OneDnnConvolver>(factors == Storage::bf16 ? Type::bf16 : Type::f32);
}

}  // namespace lockstep
