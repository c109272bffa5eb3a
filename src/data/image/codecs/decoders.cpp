#include <libexif/exif-data.h>

#include <algorithm>
#include <memory>
#include <new>

#include "data/image/codecs/codecs.hpp"
#include "data/image/image_files.hpp"

namespace lockstep {
namespace {

/// From 1, for upright, to 8. `bytes` are a JPEG file, or an EXIF block with its header.
int exif_orientation(std::string_view bytes) {
  const std::unique_ptr<ExifData, void (*)(ExifData*)> exif(exif_data_new(), exif_data_unref);
  if (!exif) throw std::bad_alloc();
  exif_data_unset_option(exif.get(), EXIF_DATA_OPTION_FOLLOW_SPECIFICATION);  // It would add tags and drop others.
  exif_data_load_data(exif.get(), reinterpret_cast<const unsigned char*>(bytes.data()),
                      static_cast<unsigned>(bytes.size()));
  const ExifEntry* const entry = exif_content_get_entry(exif->ifd[EXIF_IFD_0], EXIF_TAG_ORIENTATION);
  if (entry == nullptr || entry->format != EXIF_FORMAT_SHORT || entry->size < sizeof(ExifShort)) return 1;
  return exif_get_short(entry->data, exif_data_get_byte_order(exif.get()));
}

}  // namespace

Picture EncodedImage::picture_of_size(std::size_t height, std::size_t width) const {
  if (height * width == 0) fail("it has no pixels");
  if (height * width <= kMaxPixels) return {height, width};
  fail(fmt::format("it claims {} by {} pixels, and the limit is {} in all", format_count(width), format_count(height),
                   format_count(kMaxPixels)));
}

void EncodedImage::remove_alpha(std::vector<std::uint8_t>& pixels) const {
  constexpr int kBackground = 128;
  const std::size_t count = pixels.size() / kRgba;
  for (std::size_t pixel = 0; pixel < count; ++pixel) {
    const int alpha = rules.drops_alpha ? 255 : pixels[kRgba * pixel + kRgb];
    for (std::size_t colour = 0; colour < kRgb; ++colour) {
      pixels[kRgb * pixel + colour] =
          static_cast<std::uint8_t>((pixels[kRgba * pixel + colour] * alpha + kBackground * (255 - alpha) + 127) / 255);
    }
  }
  pixels.resize(kRgb * count);
}

Picture upright(Picture stored, std::string_view exif) {
  const bool is_bare = exif.starts_with("II") || exif.starts_with("MM");
  const int orientation = is_bare ? exif_orientation(std::string("Exif\0\0", 6).append(exif)) : exif_orientation(exif);
  if (orientation < 2 || orientation > 8) return stored;
  const bool transposes = orientation >= 5;
  const bool reverses_columns = orientation == 2 || orientation == 3 || orientation == 7 || orientation == 8;
  const bool reverses_rows = orientation == 3 || orientation == 4 || orientation == 6 || orientation == 7;
  Picture turned = stored;
  if (transposes) std::swap(turned.height, turned.width);
  for (std::size_t pixel = 0; pixel < stored.bytes.size() / kRgb; ++pixel) {
    const std::size_t row = reverses_rows ? stored.height - 1 - pixel / stored.width : pixel / stored.width;
    const std::size_t column = reverses_columns ? stored.width - 1 - pixel % stored.width : pixel % stored.width;
    const std::size_t place = transposes ? column * turned.width + row : row * turned.width + column;
    std::copy_n(&stored.bytes[kRgb * pixel], kRgb, &turned.bytes[kRgb * place]);
  }
  return turned;
}

Picture decode_picture(std::string_view file, const std::string& name, Decode what, PixelRules rules) {
  const EncodedImage image{file, name, what, rules};
  if (file.starts_with("\x89PNG")) return decode_png(image);
  if (file.starts_with("\xff\xd8")) return decode_jpeg(image);
  if (file.starts_with("RIFF")) return decode_webp(image);
  if (file.starts_with("GIF8")) return decode_gif(image);
  if (file.starts_with("BM")) return decode_bmp(image);
  image.fail(file.empty() ? "it is empty" : fmt::format("it is none of {}", kImageFormats));
}

}  // namespace lockstep
