#include <png.h>

#include <algorithm>
#include <bit>
#include <csetjmp>
#include <new>

#include "data/image/codecs/codecs.hpp"

namespace lockstep {
namespace {

// In place, from big-endian values. Alpha always spans all 16 bits.
void narrow_to_bytes(Picture& picture, std::size_t channels, std::size_t significant_bits) {
  std::vector<std::uint8_t>& bytes = picture.bytes;
  unsigned largest = 255;
  for (std::size_t at = 0; at < bytes.size() / 2; ++at) {
    const unsigned value = bytes[2 * at] << 8 | bytes[2 * at + 1];
    const bool is_alpha = at % channels == kRgb;
    if (!is_alpha) largest = std::max(largest, value);
    bytes[at] = static_cast<std::uint8_t>(std::min(value >> (is_alpha ? 8 : significant_bits - 8), 255U));
  }
  bytes.resize(bytes.size() / 2);
  picture.significant_bits = std::bit_width(largest);
}

class PngDecoder {
 public:
  explicit PngDecoder(const EncodedImage& image) : image_(image), rest_(image.bytes) {
    if (info_ == nullptr) throw std::bad_alloc();
    png_set_read_fn(png_, this, read);
    png_set_user_limits(png_, kMaxPixels, kMaxPixels);
  }
  PngDecoder(const PngDecoder&) = delete;
  PngDecoder& operator=(const PngDecoder&) = delete;
  ~PngDecoder() { png_destroy_read_struct(&png_, &info_, nullptr); }

  Picture decode() {
    guarded([&] {
      // Compressed text and profiles can unpack to a thousand times their size. -1 stands for all that pixels do not
      // need.
      png_set_keep_unknown_chunks(png_, PNG_HANDLE_CHUNK_NEVER, nullptr, -1);
      png_set_keep_unknown_chunks(png_, PNG_HANDLE_CHUNK_AS_DEFAULT, reinterpret_cast<png_const_bytep>("eXIf"), 1);
      png_read_info(png_, info_);
    });
    Picture picture = image_.picture_of_size(png_get_image_height(png_, info_), png_get_image_width(png_, info_));
    if (image_.what != Decode::size_alone) read_pixels(picture);
    png_uint_32 size = 0;
    png_bytep exif = nullptr;
    if (png_get_eXIf_1(png_, info_, &size, &exif) == 0) return picture;
    return upright(std::move(picture), {reinterpret_cast<const char*>(exif), size});
  }

 private:
  // libpng reports an error by a long jump, so nothing in `calls` may need a destructor.
  template <class Calls>
  void guarded(const Calls& calls) {
    if (setjmp(png_jmpbuf(png_)) != 0) image_.fail(error_);  // NOLINT(cert-err52-cpp)
    calls();
  }

  void read_pixels(Picture& picture) {
    int passes = 0;
    guarded([&] {
      png_set_expand(png_);
      png_set_gray_to_rgb(png_);
      passes = png_set_interlace_handling(png_);
      png_read_update_info(png_, info_);
    });
    const std::size_t row_bytes = png_get_rowbytes(png_, info_);
    picture.bytes.resize(picture.height * row_bytes);
    guarded([&] {
      for (std::size_t row = 0; row < passes * picture.height; ++row)
        png_read_row(png_, &picture.bytes[row % picture.height * row_bytes], nullptr);
    });
    read_past_pixels();
    const std::size_t channels = png_get_channels(png_, info_);
    if (png_get_bit_depth(png_, info_) == 16) narrow_to_bytes(picture, channels, image_.rules.significant_bits);
    if (channels == kRgba) image_.remove_alpha(picture.bytes);
  }

  // EXIF may come last. A fault there harms no pixel.
  void read_past_pixels() {
    if (setjmp(png_jmpbuf(png_)) == 0) png_read_end(png_, info_);  // NOLINT(cert-err52-cpp)
  }

  static void read(png_structp png, png_bytep into, std::size_t bytes) {
    std::string_view& rest = static_cast<PngDecoder*>(png_get_io_ptr(png))->rest_;
    if (rest.size() < bytes) png_error(png, "it is cut short");
    rest.remove_prefix(rest.copy(reinterpret_cast<char*>(into), bytes));
  }

  [[noreturn]] static void fail(png_structp png, png_const_charp message) {
    static_cast<PngDecoder*>(png_get_error_ptr(png))->error_ = message;
    png_longjmp(png, 1);
  }

  const EncodedImage& image_;
  std::string_view rest_;
  std::string error_;
  png_structp png_ = png_create_read_struct(PNG_LIBPNG_VER_STRING, this, fail, [](png_structp, png_const_charp) {});
  png_infop info_ = png_create_info_struct(png_);
};

}  // namespace

Picture decode_png(const EncodedImage& image) { return PngDecoder(image).decode(); }

}  // namespace lockstep
