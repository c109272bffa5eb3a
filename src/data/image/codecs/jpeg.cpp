#include <cstdio>
// libjpeg needs that first.
#include <jerror.h>
#include <jpeglib.h>

#include <algorithm>
#include <array>
#include <csetjmp>

#include "core/range.hpp"
#include "data/image/codecs/codecs.hpp"

namespace lockstep {
namespace {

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
  explicit JpegDecoder(const EncodedImage& image) : image_(image) {
    jpeg_.err = jpeg_std_error(&errors_);
    jpeg_.client_data = this;
    errors_.error_exit = fail;
    errors_.emit_message = judge_warning;
  }
  JpegDecoder(const JpegDecoder&) = delete;
  JpegDecoder& operator=(const JpegDecoder&) = delete;
  ~JpegDecoder() { jpeg_destroy_decompress(&jpeg_); }

  Picture decode() {
    guarded([&] {
      jpeg_create_decompress(&jpeg_);
      jpeg_.progress = &progress_;
      jpeg_mem_src(&jpeg_, image_.data(), image_.bytes.size());
      jpeg_read_header(&jpeg_, TRUE);
    });
    Picture picture = image_.picture_of_size(jpeg_.image_height, jpeg_.image_width);
    if (image_.what == Decode::check) {  // Every coefficient is still read.
      jpeg_.scale_denom = DCTSIZE;
      picture = {ceil_div(picture.height, DCTSIZE), ceil_div(picture.width, DCTSIZE)};
    }
    if (image_.what != Decode::size_alone) {
      const bool is_cmyk = jpeg_.out_color_space == JCS_CMYK;
      if (!is_cmyk) jpeg_.out_color_space = JCS_RGB;
      picture.bytes.resize(picture.height * picture.width * (is_cmyk ? 4 : kRgb));
      guarded([&] { read_rows(picture); });
      if (is_cmyk) cmyk_to_rgb(picture.bytes);
    }
    return upright(std::move(picture), image_.bytes);
  }

 private:
  // libjpeg reports an error by a long jump, so nothing in `calls` may need a destructor.
  template <class Calls>
  void guarded(const Calls& calls) {
    if (setjmp(jump_) != 0) image_.fail(error_.data());  // NOLINT(cert-err52-cpp)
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

  // Each scan passes over the whole image, however few bytes it has. The limit is that of libjpeg-turbo's own API.
  static void limit_scans(j_common_ptr jpeg) {
    constexpr int kMaxScans = 500;
    JpegDecoder& decoder = *static_cast<JpegDecoder*>(jpeg->client_data);
    if (decoder.jpeg_.input_scan_number <= kMaxScans) return;
    fmt::format_to(decoder.error_.data(), "it has more than the limit of {} scans", kMaxScans);
    std::longjmp(decoder.jump_, 1);  // NOLINT(cert-err52-cpp)
  }

  // Cameras and editors leave stray bytes and odd markers, which harm no pixel. These warnings mean that some are lost.
  static void judge_warning(j_common_ptr jpeg, int /*level*/) {
    constexpr std::array kLosses{JWRN_JPEG_EOF, JWRN_HIT_MARKER, JWRN_HUFF_BAD_CODE, JWRN_MUST_RESYNC};
    if (std::ranges::count(kLosses, jpeg->err->msg_code) > 0) fail(jpeg);
  }

  const EncodedImage& image_;
  jpeg_progress_mgr progress_{limit_scans};
  jpeg_error_mgr errors_{};
  jpeg_decompress_struct jpeg_{};
  std::jmp_buf jump_{};
  std::array<char, JMSG_LENGTH_MAX> error_{};
};

}  // namespace

Picture decode_jpeg(const EncodedImage& image) { return JpegDecoder(image).decode(); }

}  // namespace lockstep
