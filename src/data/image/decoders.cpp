#include <cstdio>
// libjpeg needs that first.
#include <jerror.h>
#include <jpeglib.h>
#include <libexif/exif-data.h>
#include <png.h>

#include <algorithm>
#include <array>
#include <csetjmp>
#include <memory>
#include <new>

#include "core/error.hpp"
#include "core/text.hpp"
#include "data/image/picture.hpp"

namespace lockstep {
namespace {

constexpr std::size_t kRgb = 3;

[[noreturn]] void refuse_picture(const std::string& name, std::string_view cause) {
  refuse("{} is not a sound image: {}; replace or remove it", name, cause);
}

Picture picture_of_size(std::size_t height, std::size_t width, const std::string& name) {
  if (height * width == 0) refuse_picture(name, "it has no pixels");
  if (height * width <= kMostPixels) return {height, width};
  refuse("{} claims {} by {} pixels, and the limit is {} in all; scale it down or remove it", name, format_count(width),
         format_count(height), format_count(kMostPixels));
}

const unsigned char* unsigned_bytes(std::string_view bytes) {
  return reinterpret_cast<const unsigned char*>(bytes.data());
}

/// From 1, for upright, to 8. `bytes` are a JPEG file, or an EXIF block with its header.
int exif_orientation(std::string_view bytes) {
  const std::unique_ptr<ExifData, void (*)(ExifData*)> exif(exif_data_new(), exif_data_unref);
  if (!exif) throw std::bad_alloc();
  exif_data_unset_option(exif.get(), EXIF_DATA_OPTION_FOLLOW_SPECIFICATION);  // It would add tags and drop others.
  exif_data_load_data(exif.get(), unsigned_bytes(bytes), static_cast<unsigned>(bytes.size()));
  const ExifEntry* const entry = exif_content_get_entry(exif->ifd[EXIF_IFD_0], EXIF_TAG_ORIENTATION);
  if (entry == nullptr || entry->format != EXIF_FORMAT_SHORT || entry->size < sizeof(ExifShort)) return 1;
  return exif_get_short(entry->data, exif_data_get_byte_order(exif.get()));
}

Picture upright(Picture stored, int orientation) {
  if (orientation < 2 || orientation > 8) return stored;
  const bool transposes = orientation >= 5;
  const bool reverses_columns = orientation == 2 || orientation == 3 || orientation == 7 || orientation == 8;
  const bool reverses_rows = orientation == 3 || orientation == 4 || orientation == 6 || orientation == 7;
  Picture turned{transposes ? stored.width : stored.height, transposes ? stored.height : stored.width, stored.bytes};
  for (std::size_t pixel = 0; pixel < stored.bytes.size() / kRgb; ++pixel) {
    const std::size_t row = reverses_rows ? stored.height - 1 - pixel / stored.width : pixel / stored.width;
    const std::size_t column = reverses_columns ? stored.width - 1 - pixel % stored.width : pixel % stored.width;
    const std::size_t place = transposes ? column * turned.width + row : row * turned.width + column;
    std::copy_n(&stored.bytes[kRgb * pixel], kRgb, &turned.bytes[kRgb * place]);
  }
  return turned;
}

// JPEG files hold CMYK inverted, so each value is the light that its ink leaves.
void cmyk_to_rgb(std::vector<std::uint8_t>& bytes) {
  const std::size_t pixels = bytes.size() / 4;
  for (std::size_t pixel = 0; pixel < pixels; ++pixel) {
    const int key = bytes[4 * pixel + kRgb];
    for (std::size_t colour = 0; colour < kRgb; ++colour)
      bytes[kRgb * pixel + colour] = static_cast<std::uint8_t>((bytes[4 * pixel + colour] * key + 127) / 255);
  }
  bytes.resize(kRgb * pixels);
}

class JpegDecoder {
 public:
  JpegDecoder(std::string_view file, const std::string& name) : file_(file), name_(name) {
    jpeg_.err = jpeg_std_error(&errors_);
    jpeg_.client_data = this;
    errors_.error_exit = fail;
    errors_.emit_message = judge_warning;
  }
  JpegDecoder(const JpegDecoder&) = delete;
  JpegDecoder& operator=(const JpegDecoder&) = delete;
  ~JpegDecoder() { jpeg_destroy_decompress(&jpeg_); }

  Picture decode(Decode what) {
    guarded([&] {
      jpeg_create_decompress(&jpeg_);
      jpeg_mem_src(&jpeg_, unsigned_bytes(file_), file_.size());
      jpeg_read_header(&jpeg_, TRUE);
    });
    Picture picture = picture_of_size(jpeg_.image_height, jpeg_.image_width, name_);
    if (what == Decode::pixels) {
      const bool is_cmyk = jpeg_.out_color_space == JCS_CMYK;
      if (!is_cmyk) jpeg_.out_color_space = JCS_RGB;
      picture.bytes.resize(picture.height * picture.width * (is_cmyk ? 4 : kRgb));
      guarded([&] { read_rows(picture); });
      if (is_cmyk) cmyk_to_rgb(picture.bytes);
    }
    return upright(std::move(picture), exif_orientation(file_));
  }

 private:
  // Both libraries report an error by a long jump, so nothing in `calls` may need a destructor.
  template <class Calls>
  void guarded(const Calls& calls) {
    if (setjmp(jump_) != 0) refuse_picture(name_, error_.data());  // NOLINT(cert-err52-cpp)
    calls();
  }

  void read_rows(Picture& picture) {
    jpeg_start_decompress(&jpeg_);
    while (jpeg_.output_scanline < picture.height) {
      JSAMPROW row = &picture.bytes[picture.bytes.size() / picture.height * jpeg_.output_scanline];
      jpeg_read_scanlines(&jpeg_, &row, 1);
    }
  }

  [[noreturn]] static void fail(j_common_ptr jpeg) {
    JpegDecoder& decoder = *static_cast<JpegDecoder*>(jpeg->client_data);
    jpeg->err->format_message(jpeg, decoder.error_.data());
    std::longjmp(decoder.jump_, 1);  // NOLINT(cert-err52-cpp)
  }

  // Cameras and editors leave stray bytes and odd markers, which harm no pixel. These warnings mean that some are lost.
  static void judge_warning(j_common_ptr jpeg, int /*level*/) {
    constexpr std::array kLosses{JWRN_JPEG_EOF, JWRN_HIT_MARKER, JWRN_HUFF_BAD_CODE, JWRN_MUST_RESYNC};
    if (std::ranges::count(kLosses, jpeg->err->msg_code) > 0) fail(jpeg);
  }

  std::string_view file_;
  const std::string& name_;
  jpeg_error_mgr errors_{};
  jpeg_decompress_struct jpeg_{};
  std::jmp_buf jump_{};
  std::array<char, JMSG_LENGTH_MAX> error_{};
};

class PngDecoder {
 public:
  PngDecoder(std::string_view file, const std::string& name) : rest_(file), name_(name) {
    if (info_ == nullptr) throw std::bad_alloc();
    png_set_read_fn(png_, this, read);
    png_set_user_limits(png_, kMostPixels, kMostPixels);
  }
  PngDecoder(const PngDecoder&) = delete;
  PngDecoder& operator=(const PngDecoder&) = delete;
  ~PngDecoder() { png_destroy_read_struct(&png_, &info_, nullptr); }

  Picture decode(Decode what) {
    guarded([&] { png_read_info(png_, info_); });
    Picture picture = picture_of_size(png_get_image_height(png_, info_), png_get_image_width(png_, info_), name_);
    if (what == Decode::pixels) {
      picture.bytes.resize(picture.height * picture.width * kRgb);
      guarded([&] { read_rows(picture); });
      read_past_pixels();
    }
    png_uint_32 size = 0;
    png_bytep exif = nullptr;
    if (png_get_eXIf_1(png_, info_, &size, &exif) == 0) return picture;
    return upright(std::move(picture), exif_orientation(std::string("Exif\0\0", 6).append(exif, exif + size)));
  }

 private:
  template <class Calls>
  void guarded(const Calls& calls) {
    if (setjmp(png_jmpbuf(png_)) != 0) refuse_picture(name_, error_);  // NOLINT(cert-err52-cpp)
    calls();
  }

  // EXIF may come last. A fault there harms no pixel.
  void read_past_pixels() {
    if (setjmp(png_jmpbuf(png_)) == 0) png_read_end(png_, info_);  // NOLINT(cert-err52-cpp)
  }

  void read_rows(Picture& picture) {
    png_set_expand(png_);
    png_set_strip_16(png_);
    png_set_strip_alpha(png_);
    png_set_gray_to_rgb(png_);
    const int passes = png_set_interlace_handling(png_);
    png_read_update_info(png_, info_);
    for (int pass = 0; pass < passes; ++pass) {
      for (std::size_t row = 0; row < picture.height; ++row)
        png_read_row(png_, &picture.bytes[row * picture.width * kRgb], nullptr);
    }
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

  std::string_view rest_;
  const std::string& name_;
  std::string error_;
  png_structp png_ = png_create_read_struct(PNG_LIBPNG_VER_STRING, this, fail, [](png_structp, png_const_charp) {});
  png_infop info_ = png_create_info_struct(png_);
};

}  // namespace

Picture decode_picture(std::string_view file, const std::string& name, Decode what) {
  if (file.starts_with("\x89PNG")) return PngDecoder(file, name).decode(what);
  if (file.starts_with("\xff\xd8")) return JpegDecoder(file, name).decode(what);
  refuse_picture(name, file.empty() ? "it is empty" : "it is neither PNG nor JPEG");
}

}  // namespace lockstep
