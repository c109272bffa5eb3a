#include <webp/decode.h>
#include <webp/demux.h>

#include <memory>

#include "data/image/codecs/codecs.hpp"

namespace lockstep {

// The decoder for animations takes still images too.
Picture decode_webp(const EncodedImage& image) {
  int width = 0;
  int height = 0;
  if (WebPGetInfo(image.data(), image.bytes.size(), &width, &height) == 0) image.fail("it has no sound WebP header");
  Picture picture = image.picture_of_size(height, width);
  const WebPData data{image.data(), image.bytes.size()};
  const std::unique_ptr<WebPAnimDecoder, void (*)(WebPAnimDecoder*)> decoder(WebPAnimDecoderNew(&data, nullptr),
                                                                             WebPAnimDecoderDelete);
  WebPAnimInfo canvas{};
  if (!decoder || WebPAnimDecoderGetInfo(decoder.get(), &canvas) == 0) image.fail("it is damaged or cut short");
  picture = image.picture_of_size(canvas.canvas_height, canvas.canvas_width);
  if (image.what != Decode::size_alone) {
    std::uint8_t* pixels = nullptr;
    int time = 0;
    if (WebPAnimDecoderGetNext(decoder.get(), &pixels, &time) == 0) image.fail("its pixels are damaged");
    picture.bytes.assign(pixels, pixels + picture.height * picture.width * kRgba);
    image.remove_alpha(picture.bytes);
  }
  WebPChunkIterator chunk{};
  if (WebPDemuxGetChunk(WebPAnimDecoderGetDemuxer(decoder.get()), "EXIF", 1, &chunk) == 0) return picture;
  const std::string_view exif(reinterpret_cast<const char*>(chunk.chunk.bytes), chunk.chunk.size);
  WebPDemuxReleaseChunkIterator(&chunk);
  return upright(std::move(picture), exif);
}

}  // namespace lockstep
