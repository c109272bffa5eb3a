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
  static Layout floats(const dnnl::memory::dims& dims, Tag tag) { return {dims, dnnl::memory::data_type::f32, tag}; }

  Layout images(Shape shape) const {
    return floats(sizes({rows, shape.channels, shape.height, shape.width}), Tag::nhwc);
  }
  Layout weight(Tag tag) const {
    return floats(sizes({output.channels, input.channels, window.size, window.size}), tag);
  }
  Layout bias() const { return has_bias ? floats(sizes({output.channels}), Tag::x) : Layout(); }
};

/// Images stay channels-last from layer to layer. Only the weights are reordered, to or from oneDNN's own blocks.
class OneDnnConvolver final : public Convolver {
 public:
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
  /// The values or their gradients, as the direction has it. oneDNN does not tell what it reads from what it writes.
  struct Pointers {
    const float* input;
    const float* output;
    const float* weight;
    const float* bias;
  };

  struct Plan {
    dnnl::memory input, output, weight, bias, blocked_weight, scratchpad;
    dnnl::primitive convolution;
    dnnl::reorder reorder;
    std::unordered_map<int, dnnl::memory> arguments;
  };

  void run(const Geometry& geometry, Pointers pointers) {
    const OneThread one_thread;
    auto entry = plans_.find(geometry);
    if (entry == plans_.end()) entry = plans_.emplace(geometry, make_plan(geometry)).first;
    Plan& plan = entry->second;
    plan.input.set_data_handle(const_cast<float*>(pointers.input));
    plan.output.set_data_handle(const_cast<float*>(pointers.output));
    plan.weight.set_data_handle(const_cast<float*>(pointers.weight));
    if (geometry.has_bias) plan.bias.set_data_handle(const_cast<float*>(pointers.bias));
    plan.blocked_weight.set_data_handle(blocked_weight_.floats().data());
    plan.scratchpad.set_data_handle(scratchpad_.floats().data());

    const bool makes_weight = geometry.direction == Direction::parameter_gradients;
    if (!makes_weight) plan.reorder.execute(stream_, plan.weight, plan.blocked_weight);
    plan.convolution.execute(stream_, plan.arguments);
    if (makes_weight) plan.reorder.execute(stream_, plan.blocked_weight, plan.weight);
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
    const Layout input = geometry.images(geometry.input);
    const Layout output = geometry.images(geometry.output);
    const Layout weight = geometry.weight(Tag::any);
    const Layout bias = geometry.bias();
    const auto forward = choose<dnnl::convolution_forward>(
        geometry, std::tuple(dnnl::prop_kind::forward_training, kDirect, input, weight, bias, output));
    if (geometry.direction == Direction::forward) {
      return plan_for(geometry, forward, forward.weights_desc(),
                      {DNNL_ARG_SRC, DNNL_ARG_DST, DNNL_ARG_WEIGHTS, DNNL_ARG_BIAS});
    }
    if (geometry.direction == Direction::input_gradient) {
      const auto chosen =
          choose<dnnl::convolution_backward_data>(geometry, std::tuple(kDirect, input, weight, output), forward);
      return plan_for(geometry, chosen, chosen.weights_desc(),
                      {DNNL_ARG_DIFF_SRC, DNNL_ARG_DIFF_DST, DNNL_ARG_WEIGHTS, DNNL_ARG_BIAS});
    }
    const auto chosen =
        choose<dnnl::convolution_backward_weights>(geometry, std::tuple(kDirect, input, weight, bias, output), forward);
    return plan_for(geometry, chosen, chosen.diff_weights_desc(),
                    {DNNL_ARG_SRC, DNNL_ARG_DIFF_DST, DNNL_ARG_DIFF_WEIGHTS, DNNL_ARG_DIFF_BIAS});
  }

  /// `names` are oneDNN's for the four `Pointers`.
  Plan plan_for(const Geometry& geometry, const dnnl::primitive_desc& chosen, const Layout& blocked,
                std::array<int, 4> names) {
    const auto unbound = [&](const Layout& layout) { return dnnl::memory(layout, engine_, nullptr); };
    Plan plan{unbound(geometry.images(geometry.input)),
              unbound(geometry.images(geometry.output)),
              unbound(geometry.weight(Tag::oihw)),
              unbound(geometry.bias()),
              unbound(blocked),
              unbound(chosen.scratchpad_desc()),
              dnnl::primitive(chosen)};
    plan.reorder = geometry.direction == Direction::parameter_gradients
                       ? dnnl::reorder(plan.blocked_weight, plan.weight)
                       : dnnl::reorder(plan.weight, plan.blocked_weight);
    plan.arguments = {{names[0], plan.input},
                      {names[1], plan.output},
                      {names[2], plan.blocked_weight},
                      {DNNL_ARG_SCRATCHPAD, plan.scratchpad}};
    if (geometry.has_bias) plan.arguments.emplace(names[3], plan.bias);
    grow(blocked_weight_, blocked.get_size());
    grow(scratchpad_, chosen.scratchpad_desc().get_size());
    return plan;
  }

  dnnl::engine engine_{dnnl::engine::kind::cpu, 0};
  dnnl::stream stream_{engine_};
  std::map<Geometry, Plan> plans_;
  Buffer blocked_weight_;
  Buffer scratchpad_;
};

}  // namespace

std::unique_ptr<Convolver> make_onednn_convolver(MatmulEngine& /*engine*/) {
  return std::make_unique<OneDnnConvolver>();
}

}  // namespace lockstep
