#include <libexif/exif-data.h>
#include <png.h>
#include <turbojpeg.h>

#include <algorithm>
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

Picture decode_jpeg(std::string_view file, const std::string& name, Decode what) {
  const std::unique_ptr<void, int (*)(tjhandle)> decoder(tjInitDecompress(), tjDestroy);
  if (!decoder) throw std::bad_alloc();
  // Cameras and editors leave stray bytes and odd markers, which are warned of and harm no pixel.
  const auto check = [&](int status) {
    if (status == 0) return;
    const std::string cause = tjGetErrorStr2(decoder.get());
    const bool loses_pixels =
        lower_case(cause).find("premature end") != cause.npos || cause.find("bad Huffman") != cause.npos;
    if (tjGetErrorCode(decoder.get()) != TJERR_WARNING || loses_pixels) refuse_picture(name, cause);
  };
  int width = 0, height = 0, subsampling = 0, colours = 0;
  check(tjDecompressHeader3(decoder.get(), unsigned_bytes(file), file.size(), &width, &height, &subsampling, &colours));
  Picture picture = picture_of_size(height, width, name);
  if (what == Decode::pixels) {
    const TJPF format = colours == TJCS_CMYK || colours == TJCS_YCCK ? TJPF_CMYK : TJPF_RGB;
    picture.bytes.resize(picture.height * picture.width * tjPixelSize[format]);
    check(tjDecompress2(decoder.get(), unsigned_bytes(file), file.size(), picture.bytes.data(), width, 0, height,
                        format, TJFLAG_ACCURATEDCT));
    if (format == TJPF_CMYK) cmyk_to_rgb(picture.bytes);
  }
  return upright(std::move(picture), exif_orientation(file));
}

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
    }
    png_uint_32 size = 0;
    png_bytep exif = nullptr;
    if (png_get_eXIf_1(png_, info_, &size, &exif) == 0) return picture;
    return upright(std::move(picture), exif_orientation(std::string("Exif\0\0", 6).append(exif, exif + size)));
  }

 private:
  // libpng reports an error by a long jump, so nothing in `calls` may need a destructor.
  template <class Calls>
  void guarded(const Calls& calls) {
    if (setjmp(png_jmpbuf(png_)) != 0) refuse_picture(name_, error_);  // NOLINT(cert-err52-cpp)
    calls();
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
  if (file.starts_with("\xff\xd8")) return decode_jpeg(file, name, what);
  refuse_picture(name, file.empty() ? "it is empty" : "it is neither PNG nor JPEG");
}

}  // namespace lockstep
