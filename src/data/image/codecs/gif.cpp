#include <gif_lib.h>

#include <algorithm>
#include <array>
#include <memory>

#include "data/image/codecs/codecs.hpp"

namespace lockstep {
namespace {

/// Reads up to the end of the first frame. giflib's own DGifSlurp would unpack them all.
class GifDecoder {
 public:
  explicit GifDecoder(const EncodedImage& image) : image_(image), rest_(image.bytes) {
    int error = 0;
    gif_.reset(DGifOpen(this, read, &error));
    if (!gif_) fail(error);
  }

  Picture decode() {
    const int transparent = skip_to_frame();
    const GifImageDesc& frame = gif_->Image;
    image_.picture_of_size(frame.Height, frame.Width);
    Picture picture = image_.picture_of_size(std::max(gif_->SHeight, frame.Top + frame.Height),
                                             std::max(gif_->SWidth, frame.Left + frame.Width));
    if (image_.what == Decode::size_alone) return picture;
    const ColorMapObject* const palette = frame.ColorMap != nullptr ? frame.ColorMap : gif_->SColorMap;
    if (palette == nullptr) image_.fail("it has no palette");
    picture.bytes.resize(picture.height * picture.width * kRgba);
    std::vector<GifPixelType> line(frame.Width);
    for (const int row : rows_in_order(frame)) {
      check(DGifGetLine(gif_.get(), line.data(), frame.Width));
      std::uint8_t* pixel = &picture.bytes[((frame.Top + row) * picture.width + frame.Left) * kRgba];
      for (const GifPixelType index : line) {
        const GifColorType colour = index < palette->ColorCount ? palette->Colors[index] : GifColorType{};
        const std::uint8_t alpha = index == transparent ? 0 : 255;
        pixel = std::ranges::copy(std::array{colour.Red, colour.Green, colour.Blue, alpha}, pixel).out;
      }
    }
    image_.remove_alpha(picture.bytes);
    return picture;
  }

 private:
  /// Returns the index of the frame's transparent colour, if it has one.
  int skip_to_frame() {
    GraphicsControlBlock control{.TransparentColor = NO_TRANSPARENT_COLOR};
    for (GifRecordType type{}; check(DGifGetRecordType(gif_.get(), &type)), type != IMAGE_DESC_RECORD_TYPE;) {
      if (type != EXTENSION_RECORD_TYPE) image_.fail("it has no frame");
      int code = 0;
      GifByteType* block = nullptr;
      check(DGifGetExtension(gif_.get(), &code, &block));
      if (code == GRAPHICS_EXT_FUNC_CODE && block != nullptr) check(DGifExtensionToGCB(block[0], block + 1, &control));
      while (block != nullptr) check(DGifGetExtensionNext(gif_.get(), &block));
    }
    check(DGifGetImageDesc(gif_.get()));
    return control.TransparentColor;
  }

  static std::vector<int> rows_in_order(const GifImageDesc& frame) {
    using Passes = std::vector<std::pair<int, int>>;
    std::vector<int> rows;
    for (const auto& [first, stride] : frame.Interlace ? Passes{{0, 8}, {4, 8}, {2, 4}, {1, 2}} : Passes{{0, 1}}) {
      for (int row = first; row < frame.Height; row += stride) rows.push_back(row);
    }
    return rows;
  }

  static int read(GifFileType* gif, GifByteType* into, int bytes) {
    std::string_view& rest = static_cast<GifDecoder*>(gif->UserData)->rest_;
    const std::size_t copied = rest.copy(reinterpret_cast<char*>(into), bytes);
    rest.remove_prefix(copied);
    return static_cast<int>(copied);
  }

  void check(int status) const {
    if (status != GIF_OK) fail(gif_->Error);
  }

  [[noreturn]] void fail(int error) const {
    const char* const cause = GifErrorString(error);
    image_.fail(cause != nullptr ? cause : "it is damaged");
  }

  const EncodedImage& image_;
  std::string_view rest_;
  std::unique_ptr<GifFileType, void (*)(GifFileType*)> gif_{nullptr,
                                                            [](GifFileType* gif) { DGifCloseFile(gif, nullptr); }};
};

}  // namespace

Picture decode_gif(const EncodedImage& image) { return GifDecoder(image).decode(); }

}  // namespace lockstep
