#include "backend/cuda/cuda_backend.hpp"

#include <utility>

#include "backend/batch_assembler.hpp"
#include "backend/cuda/operations.hpp"
#include "backend/streams.hpp"
#include "core/text.hpp"

namespace lockstep {
namespace {

class CudaBackend final : public Backend, public BatchAssembler, private Streams, private Stream {
 public:
  CudaBackend(const GpuOffer& gpu, CudaSettings settings) : gpu_(gpu), context_(gpu, std::move(settings)) {}

  std::string description() const override {
    return fmt::format("CUDA, {}, {}", gpu_.name, name_in(kPrecisionNames, precision()));
  }

  Precision precision() const override { return context_.settings().precision; }

  Preferences preferences() const override {
    return {.activations = activation_storage(precision()),
            .logit_multiple = 64,
            .chunk_factor = 16,
            .length_multiple = 128};
  }

  Buffer allocate(std::size_t bytes) override {
    Buffer buffer = flushed().allocate(bytes);
    context_.copy(nullptr, bytes, buffer.floats().data());
    return buffer;
  }

  Buffer allocate_readback(std::size_t bytes) override {
    Buffer buffer = context_.allocate_readback(bytes);
    std::ranges::fill(buffer.as<std::byte>(), std::byte{0});
    return buffer;
  }

  void upload(std::span<std::byte> target, const Writer& write) override {
    flushed().queue().upload(target, write);
    weights_changed({reinterpret_cast<const float*>(target.data()), target.size() / sizeof(float)});
  }

  void download(std::span<std::byte> target, std::span<const std::byte> source) override {
    flushed().queue().download(target, source);
  }

  void copy(std::span<float> target, const float* source) override {
    flushed().queue().copy(source, target.size_bytes(), target.data());
  }

  void weights_changed(std::span<const float> weights) override { flushed().round_again(weights); }

  Request fence() override { return flushed().queue().fence(); }
  Streams* streams() override { return this; }

  std::optional<DeviceShare> device_share() const override {
    const auto [free, total] = device_memory_bytes();
    const double ranks = context_.settings().ranks_on_gpu;
    // The pages are for rounding up the few large allocations, such as the weights.
    constexpr std::size_t kOverhead = CommandQueue::kStagingBuffers * CommandQueue::kMaxStagedBytes +
                                      Multiplier::kWorkspaceBytes + 24 * kDevicePageBytes;
    return DeviceShare{static_cast<double>(total) / ranks, static_cast<double>(free) / ranks, kOverhead,
                       static_cast<double>(peak_device_bytes())};
  }

  std::size_t measure_scratch(const std::function<void()>& work) override {
    return flushed().measure_scratch([&] {
      work();
      flushed();
    });
  }

  void reserve_scratch(std::size_t bytes) override { flushed().reserve_scratch(bytes); }

  void unpack_images(const std::uint8_t* bytes, const ImageMove* moves, std::span<const float> means,
                     const float* stddevs, Tensor output) override {
    const auto narrow = [](std::size_t size) { return static_cast<unsigned>(size); };
    const Shape shape = output.shape;
    flushed().launch(row_packs(output), UnpackImagesKernel{{},
                                                           bytes,
                                                           moves,
                                                           narrow(shape.height),
                                                           narrow(shape.width),
                                                           narrow(shape.channels),
                                                           means.data(),
                                                           stddevs,
                                                           narrow(means.size()),
                                                           out(output)});
  }

  void gather(const float* table, const std::uint64_t* rows, Matrix output) override {
    flushed().launch(row_packs(output), GatherKernel{{}, {table}, rows, output.columns, out(output)});
  }

  void run(const Operation& operation) override {
    if (held_ && fuse(*held_, operation)) return held_.reset();
    flushed();
    held_ = operation;
    const bool may_fuse = std::holds_alternative<op::Dense>(operation) ||
                          std::holds_alternative<op::DenseInputGradient>(operation) ||
                          std::holds_alternative<op::Add>(operation);
    if (!may_fuse) flushed();
  }

 private:
  Stream& compute() override { return *this; }
  Stream& side() override { return context_.queue().side_stream(); }
  std::string bus_id() const override { return gpu_.bus_id; }
  std::shared_ptr<const DeviceGauge> gauge() override { return context_.queue().gauge(); }

  void drop_graphs(std::string_view reason) override { context_.queue().drop_graphs(reason); }

  void* native() override {
    flushed().queue().submit();
    return context_.queue().stream();
  }

  void follow(Request fence) override { flushed().queue().follow(fence); }

  /// The context, once it has all operations so far.
  CudaContext& flushed() {
    if (const std::optional<Operation> operation = std::exchange(held_, std::nullopt)) {
      context_.begin_operation();
      std::visit([this](const auto& call) { lockstep::compute(context_, call); }, *operation);
    }
    return context_;
  }

  bool fuse(const Operation& first, const Operation& second) {
    if (!context_.settings().tunes) return false;
    context_.begin_operation();
    if (const auto* const dense = std::get_if<op::Dense>(&first)) return fuse_with<op::Activate>(*dense, second);
    if (const auto* const dense = std::get_if<op::DenseInputGradient>(&first))
      return fuse_with<op::ActivationGradient>(*dense, second);
    const auto& add = std::get<op::Add>(first);
    return fuse_with<op::LayerNorm>(add, second) || fuse_with<op::RmsNorm>(add, second);
  }

  template <class Second, class First>
  bool fuse_with(const First& first, const Operation& second) {
    return std::holds_alternative<Second>(second) && compute_fused(context_, first, std::get<Second>(second));
  }

  GpuOffer gpu_;
  CudaContext context_;
  std::optional<Operation> held_;  ///< Until it is known whether the next one fuses with it.
};

}  // namespace

std::unique_ptr<Backend> make_cuda_backend(const GpuOffer& gpu, const CudaSettings& settings) {
  check_cuda(cudaSetDevice(gpu.index), "cudaSetDevice");
  // A thread that spun inside the driver would look to the watchdog as if it were computing.
  check_cuda(cudaSetDeviceFlags(cudaDeviceScheduleBlockingSync), "cudaSetDeviceFlags");
  return std::make_unique<CudaBackend>(gpu, settings);
}

}  // namespace lockstep
