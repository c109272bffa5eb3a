#include <map>
#include <oneapi/dnnl/dnnl.hpp>
#include <unordered_map>

#include "backend/cpu/matmul.hpp"
#include "backend/cpu/one_thread.hpp"
#include "core/memory.hpp"
#include "core/range.hpp"

namespace lockstep {
namespace {

using dnnl::memory;
using Type = memory::data_type;

memory::dim dim(std::size_t size) { return static_cast<memory::dim>(size); }

memory::desc describe(std::size_t rows, std::size_t columns, Type type, std::size_t stride, bool transposed) {
  return {{dim(rows), dim(columns)}, type, transposed ? memory::dims{1, dim(stride)} : memory::dims{dim(stride), 1}};
}

dnnl::matmul::primitive_desc choose_matmul(const memory::desc& left, const memory::desc& right,
                                           const memory::desc& result, const dnnl::primitive_attr& attributes,
                                           const dnnl::engine& engine) {
#if DNNL_VERSION_MAJOR < 3
  return {dnnl::matmul::desc(left, right, result), attributes, engine};
#else
  return {engine, left, right, result, attributes};
#endif
}

/// Rounds both factors to bf16, multiplies them, and sums in fp32.
class Bf16Matmul final : public MatmulEngine {
 public:
  std::string name() const override { return "oneDNN in bf16"; }

  void multiply(const Matmul& matmul) override {
    const OneThread one_thread;
    const Shape shape{matmul.rows,
                      matmul.columns,
                      matmul.depth,
                      matmul.left.stride,
                      matmul.right.stride,
                      matmul.result_stride,
                      matmul.left.transposed,
                      matmul.right.transposed,
                      matmul.accumulate,
                      bytes_of(matmul.right_storage)};
    auto entry = plans_.find(shape);
    if (entry == plans_.end()) {
      // Packed conversations bring new shapes for as long as a run lasts, and each plan holds compiled code.
      if (constexpr std::size_t kMaxPlans = 1024; plans_.size() == kMaxPlans) plans_.clear();
      entry = plans_.emplace(shape, make_plan(matmul)).first;
    }
    Plan& plan = entry->second;

    std::byte* const scratch = scratch_.as<std::byte>().data();
    plan.left.run(stream_, matmul.left.data, scratch);
    plan.right.run(stream_, matmul.right.data, scratch + plan.left.bytes());
    plan.arguments.at(DNNL_ARG_SCRATCHPAD).set_data_handle(scratch + plan.left.bytes() + plan.right.bytes());
    plan.arguments.at(DNNL_ARG_DST).set_data_handle(matmul.result);
    plan.matmul.execute(stream_, plan.arguments);
    stream_.wait();
    apply_epilogue(matmul);
  }

 private:
  using Shape = std::array<std::size_t, 10>;

  struct Rounding {
    Rounding(const memory::desc& from, const memory::desc& to, const dnnl::engine& engine)
        : source(from, engine, nullptr),
          target(to, engine, nullptr),
          reorder(source, target),
          target_bytes(to.get_size()) {}

    std::size_t bytes() const { return round_up(target_bytes, kCacheLineBytes); }

    void run(const dnnl::stream& stream, const float* from, std::byte* to) {
      source.set_data_handle(const_cast<float*>(from));
      target.set_data_handle(to);
      reorder.execute(stream, source, target);
    }

    memory source;
    memory target;
    dnnl::reorder reorder;
    std::size_t target_bytes;
  };

  struct Plan {
    Rounding left;
    Rounding right;
    dnnl::matmul matmul;
    std::unordered_map<int, memory> arguments;
  };

  Rounding make_rounding(Factor factor, Storage storage, std::size_t rows, std::size_t columns) const {
    return {
        describe(rows, columns, storage == Storage::bf16 ? Type::bf16 : Type::f32, factor.stride, factor.transposed),
        describe(rows, columns, Type::bf16, factor.transposed ? rows : columns, factor.transposed), engine_};
  }

  Plan make_plan(const Matmul& matmul) {
    const Rounding left = make_rounding(matmul.left, Storage::fp32, matmul.rows, matmul.depth);
    const Rounding right = make_rounding(matmul.right, matmul.right_storage, matmul.depth, matmul.columns);
    const memory::desc result = describe(matmul.rows, matmul.columns, Type::f32, matmul.result_stride, false);
    dnnl::primitive_attr attributes;
    attributes.set_scratchpad_mode(dnnl::scratchpad_mode::user);  // The next call may come from another thread.
    dnnl::post_ops afterwards;
    if (matmul.accumulate) afterwards.append_sum();
    attributes.set_post_ops(afterwards);
    const auto chosen = choose_matmul(left.target.get_desc(), right.target.get_desc(), result, attributes, engine_);

    const std::size_t bytes = left.bytes() + right.bytes() + chosen.scratchpad_desc().get_size();
    if (bytes > scratch_.as<std::byte>().size()) scratch_ = allocate_host(bytes);
    return {left,
            right,
            dnnl::matmul(chosen),
            {{DNNL_ARG_SRC, left.target},
             {DNNL_ARG_WEIGHTS, right.target},
             {DNNL_ARG_DST, memory(result, engine_, nullptr)},
             {DNNL_ARG_SCRATCHPAD, memory(chosen.scratchpad_desc(), engine_, nullptr)}}};
  }

  dnnl::engine engine_{dnnl::engine::kind::cpu, 0};
  dnnl::stream stream_{engine_};
  std::map<Shape, Plan> plans_;
  Buffer scratch_;
};

}  // namespace

std::unique_ptr<MatmulEngine> make_onednn_bf16_matmul() {
  // Each of oneDNN's instruction sets has the bits of those that it extends. Without this one, bf16 is emulated.
  const auto native = static_cast<unsigned>(dnnl::cpu_isa::avx512_core_bf16);
  if ((static_cast<unsigned>(dnnl::get_effective_cpu_isa()) & native) != native) return nullptr;
  return std::make_unique<Bf16Matmul>();
}

}  // namespace lockstep
