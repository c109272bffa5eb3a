#include "engine/byte_images.hpp"

#include <algorithm>

#include "engine/samples.hpp"

namespace lockstep {
namespace {

template <class Values>
Buffer upload_as_floats(const Values& values, Backend& backend) {
  Buffer buffer = backend.allocate(values.size() * sizeof(float));
  backend.upload(buffer.as<std::byte>(), [&](std::span<std::byte> bytes) {
    std::ranges::transform(values, reinterpret_cast<float*>(bytes.data()),
                           [](auto value) { return static_cast<float>(value); });
  });
  return buffer;
}

}  // namespace

std::unique_ptr<ByteImages> ByteImages::make(const Samples& samples, Backend& backend, std::size_t max_rows) {
  auto* const assembler = dynamic_cast<BatchAssembler*>(&backend);
  const Schema& schema = samples.data().schema();
  if (assembler == nullptr || !schema.holds_pixels || schema.mixes_types || !schema.encoding.image.shape.is_image() ||
      samples.normalization().in_doubles) {
    return nullptr;
  }
  return std::make_unique<ByteImages>(samples, backend, *assembler, max_rows);
}

ByteImages::ByteImages(const Samples& samples, Backend& backend, BatchAssembler& assembler, std::size_t max_rows)
    : data_(samples.data()),
      backend_(backend),
      assembler_(assembler),
      bytes_(backend.allocate(max_rows * data_.schema().features)),
      moves_(backend.allocate(max_rows * sizeof(ImageMove))) {
  Normalization figures = samples.normalization();
  if (figures.kind != Normalize::standard) {
    figures.mean = {0};
    figures.stddev = {figures.kind == Normalize::bytes ? 255.0F : 1.0F};
  }
  means_ = upload_as_floats(figures.mean, backend);
  stddevs_ = upload_as_floats(figures.stddev, backend);
}

void ByteImages::load(std::span<const RowId> rows, const BatchAugmentation& batch_augmentation, Matrix inputs) {
  backend_.upload(bytes_.as<std::byte>().first(inputs.size()), [&](std::span<std::byte> bytes) {
    data_.gather_bytes(rows, {reinterpret_cast<std::uint8_t*>(bytes.data()), bytes.size()});
  });
  backend_.upload(moves_.as<std::byte>().first(rows.size() * sizeof(ImageMove)), [&](std::span<std::byte> bytes) {
    for (std::size_t i = 0; i < rows.size(); ++i)
      reinterpret_cast<ImageMove*>(bytes.data())[i] = batch_augmentation.move_of(i);
  });
  assembler_.unpack_images(bytes_.as<std::uint8_t>().data(), moves_.as<ImageMove>().data(), means_.floats(),
                           stddevs_.floats().data(), {inputs.data, inputs.rows, data_.schema().encoding.image.shape});
}

}  // namespace lockstep
